"""The steps of a recipe, which edit, measure and drop documents.

A step is a class in a file of its own, and a line in `STEPS`. `base` has what it may do, and `plan`
turns a job's settings into each source's steps, cut into passes over the text.
"""

# By the key that names the step. Each is imported only if a job has it.
STEPS = {
    "blocklist": "textprep.steps.blocklist:Blocklist",
    "extract": "textprep.steps.extract.step:Extract",
    "where": "textprep.steps.where.step:Where",
    "apply": "textprep.steps.apply.step:Apply",
    "clean": "textprep.steps.clean:Clean",
    "language": "textprep.steps.language:Language",
    "quality": "textprep.steps.quality.step:RuleSet",
    "classifier": "textprep.steps.classifier:Classifier",
    "decontaminate": "textprep.steps.decontamination.step:Decontaminate",
    "dedup": "textprep.steps.dedup:Dedup",
    "near_dedup": "textprep.steps.dedup:NearDedup",
    "dedup_lines": "textprep.steps.dedup_lines:DedupLines",
    "top": "textprep.steps.top:Top",
}
