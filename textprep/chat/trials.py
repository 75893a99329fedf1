"""Made-up messages to try a template on. Each text is easy to find in what the template writes."""

from typing import Any

from textprep.chat.messages import ASSISTANT, Message

QUESTION, ANSWER, OTHER, REASONING = "Qzx question", "Azx answer", "Ozx other", "Rzx reasoning"
FUNCTION, ARGUMENT, DESCRIPTION = "fzx_function", "Vzx value", "Dzx description"
ARGUMENTS = {"place": ARGUMENT}
CALL_ID = "a1b2c3d4e"  # Mistral's templates insist on nine letters and digits
PARAMETERS = {"place": {"type": "string", "description": "Where."}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": FUNCTION,
            "description": DESCRIPTION,
            "parameters": {"type": "object", "properties": PARAMETERS, "required": ["place"]},
        },
    }
]


def says(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def call(arguments: object, call_id: str = CALL_ID) -> dict[str, Any]:
    function = {"name": FUNCTION, "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def calls(arguments: object = ARGUMENTS) -> Message:
    return {"role": ASSISTANT, "tool_calls": [call(arguments)]}


def result(role: str = "tool") -> Message:
    return says(role, OTHER) | {"name": FUNCTION, "tool_call_id": CALL_ID}


ASKING, ANSWERING = says("user", QUESTION), says(ASSISTANT, ANSWER)
