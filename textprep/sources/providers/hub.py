"""A dataset on the Hugging Face Hub, as the data files of one commit."""

from textprep.config.sections import Corpus
from textprep.errors import UsageError
from textprep.patching import replaced
from textprep.sources.providers import DataFiles, Keep
from textprep.storage.paths import without_secrets


def find(settings: Corpus, keep: Keep) -> DataFiles | None:
    if not (name := settings.dataset):
        return None
    import datasets
    from huggingface_hub import HfApi

    try:
        commit = str(HfApi().dataset_info(name, revision=settings.revision).sha)
        # Neither the viewer's metadata nor a download count is wanted for a list of files.
        with replaced(datasets.config, USE_PARQUET_EXPORT=False, HF_UPDATE_DOWNLOAD_COUNTS=False):
            builder = datasets.load_dataset_builder(name, settings.dataset_config, revision=commit)
    except Exception as error:
        reason = " ".join(without_secrets(str(error)).split())[:300]
        raise UsageError(
            f"Cannot find the files of the dataset {name!r} ({reason}). Check --dataset, "
            "--dataset-config and --revision, and log in for a gated one."
        ) from None
    config, root = builder.config, f"hf://datasets/{name}@{commit}"
    splits = {str(split): list(paths) for split, paths in config.data_files.items()}
    paths = [path for own in splits.values() for path in own]
    if getattr(config, "filters", None) or not all(path.startswith(root + "/") for path in paths):
        raise UsageError(
            f"The dataset {name!r} is more than a list of its own files. "
            "Load it with `datasets`, and pass the Dataset to textprep.build."
        )
    if builder.name == "text" and not {"text_mode", "separator"} & settings.model_fields_set:
        raise UsageError(
            f"The dataset {name!r} is plain text. Say what a document is: --text-mode line, "
            "as `datasets` reads it, or paragraph, or file."
        )
    return DataFiles.under(root, splits, dataset=name, config=config.name, revision=commit)
