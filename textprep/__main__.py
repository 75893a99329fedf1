from textprep.cli import main

main()
