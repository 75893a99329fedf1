"""A dataset on the Hugging Face Hub, as the data files of one commit."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from textprep.config.sections import Corpus
from textprep.errors import TextprepError, UsageError
from textprep.patching import replaced
from textprep.readers.providers import DataFiles, Keep
from textprep.readers.providers.card import card_settings
from textprep.redaction import without_secrets
from textprep.storage.failures import answer_in, cause_of, is_transient, needs_login
from textprep.storage.paths import HUB_LOGIN, reporting

T = TypeVar("T")


def find(settings: Corpus, keep: Keep) -> DataFiles | None:
    if not (name := settings.dataset):
        return None
    from huggingface_hub import HfApi

    commit = str(_asked(name, lambda: HfApi().dataset_info(name, revision=settings.revision)).sha)
    builder = _asked(name, lambda: _builder(name, settings.dataset_config, commit))
    config, root = builder.config, f"hf://datasets/{name}@{commit}"
    splits = {str(split): list(paths) for split, paths in config.data_files.items()}
    paths = [path for own in splits.values() for path in own]
    if getattr(config, "filters", None) or not all(path.startswith(root + "/") for path in paths):
        raise UsageError(
            f"The dataset {name!r} is more than a list of its own files. "
            "Load it with `datasets`, and pass the Dataset to textprep.build."
        )
    reading, ignored = card_settings(config, settings)
    if ignored:
        raise UsageError(
            f"The card of {name!r} sets {', '.join(ignored)}, which textprep does not follow. Load "
            "it with `datasets`, and pass the Dataset to textprep.build. Or name its files as "
            f"hf://datasets/{name}/PATH in place of --dataset, to read them without the card."
        )
    if builder.name == "text" and not {"text_mode", "separator"} & {
        *settings.model_fields_set,
        *reading,
    }:
        raise UsageError(
            f"The dataset {name!r} is plain text. Say what a document is: --text-mode line, "
            "as `datasets` reads it, or paragraph, or file."
        )
    found = DataFiles.under(root, splits, dataset=name, config=config.name, revision=commit)
    return found._replace(settings=tuple(reading.items()))


def _builder(name: str, config: str | None, commit: str) -> Any:
    import datasets

    from textprep.storage.hub_library import sharing_listings

    with (
        # Neither the viewer's metadata nor a download count is wanted for a list of files.
        replaced(datasets.config, USE_PARQUET_EXPORT=False, HF_UPDATE_DOWNLOAD_COUNTS=False),
        # After any failure, `datasets` would turn to whatever it has cached under this name.
        replaced(datasets.load, CachedDatasetModuleFactory=_nothing_cached),
        sharing_listings(),
    ):
        # As a URL, or a local folder of that name would be taken for it.
        return datasets.load_dataset_builder(f"hf://datasets/{name}", config, revision=commit)


def _nothing_cached(name: str, **_: object) -> NoReturn:
    raise FileNotFoundError(name)


def _asked(name: str, question: Callable[[], T]) -> T:
    """Ask the Hub through its libraries, with the retries and waits of any other request."""
    from textprep.storage.hub_library import Unanswered, failing_loudly
    from textprep.storage.remote import retried

    def attempt() -> T:
        try:
            with failing_loudly():
                return question()
        except TextprepError:
            raise
        except Exception as error:
            if isinstance(error, Unanswered) and is_transient(error):
                raise
            raise _not_found(name, error) from None

    with reporting("list", f"hf://datasets/{name}"):
        return retried(attempt)


def _not_found(name: str, error: Exception) -> UsageError:
    if needs_login(error) and answer_in(error).status:
        fix = f"Check --dataset. {HUB_LOGIN}"
    else:
        fix = "Check --dataset, --dataset-config and --revision."
    reason = without_secrets(cause_of(error))[:300]
    return UsageError(f"Cannot find the files of the dataset {name!r} ({reason}). {fix}")
