"""Our own readers of Parquet's page headers and Arrow's message headers.

They exist for one reason. A few kilobytes of either format can unpack to gigabytes, and pyarrow
unpacks a whole page or batch before it lets us see a record. The headers give the unpacked sizes,
but pyarrow does not show them. Reading them here lets `--max-record-size` refuse such a file
quickly and in bounded memory.

An open file goes in, and a `Packed` for each page or batch comes out. No record is read here.
"""
