# MOVED
# ruff: noqa
from textprep.readers.fields import ADDITIONS as ADDITIONS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import ANSWERS as ANSWERS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import BESIDE_MESSAGES as BESIDE_MESSAGES  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import CHOSEN as CHOSEN  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import FIELDS as FIELDS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import FOR_TEMPLATE as FOR_TEMPLATE  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import LISTS as LISTS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import MARKS as MARKS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import MEDIA as MEDIA  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import QUESTIONS as QUESTIONS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import REASONINGS as REASONINGS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import REJECTED as REJECTED  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import REPLIES as REPLIES  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import SYSTEMS as SYSTEMS  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import UNPLACED as UNPLACED  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import UNUSUAL as UNUSUAL  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import VARIABLES as VARIABLES  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import known_fields as known_fields  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import looks_like_conversation as name_a_conversation  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import usual_name as usual_name  # MOVED  # noqa  # fmt: skip
