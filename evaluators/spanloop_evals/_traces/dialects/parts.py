"""The parts of a message that are not text: images and files, and the calls of tools that the provider runs itself."""

from __future__ import annotations

from typing import Any

from spanloop._attachments import media_type_of
from spanloop_evals._data import as_dict, first, label, parse
from spanloop_evals._traces.model import Attachment, ToolCall

_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image", "image-url"), "image"),
    **dict.fromkeys(("audio", "input_audio", "audio_url", "audio-url"), "audio"),
    **dict.fromkeys(("video", "video_url", "video-url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "document-url", "blob", "uri", "binary", "media"), "file"),
}
# Gemini and Bedrock give a part no type, and name it by its one key.
_HOLDERS = {"image": "image", "video": "video", "document": "file"} | dict.fromkeys(
    ("inline_data", "inlineData", "file_data", "fileData"), "file"
)
_HOSTED_CALLS = ("server_tool_call", "server_tool_use", "mcp_tool_use", "builtin-tool-call")
# OpenAI's Responses name the tool in the item's type, and hold its result in the same item.
_HOSTED_ITEMS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")


def attachment_of(part: dict[str, Any]) -> Attachment | None:
    """Describe a part that is an image, a sound, a video or a file. Return None for any other."""
    named = label(part.get("type") or part.get("kind"))
    kind = _KINDS.get(named) if named else next((_HOLDERS[key] for key in part if key in _HOLDERS), None)
    if kind is None:
        return None
    fields = {key: value for inner in part.values() if isinstance(inner, dict) for key, value in inner.items()} | part
    held = (media_type_of(value) for value in fields.values() if isinstance(value, str))
    media_type = label(first(fields, "media_type", "mime_type", "mimeType", "mediaType")) or next(
        filter(None, held), None
    )
    modality = label(part.get("modality")) or (media_type or "").partition("/")[0]
    if modality in ("image", "audio", "video"):
        kind = modality
    return Attachment(kind, media_type, label(first(fields, "filename", "name", "title")))


def hosted_call(part: dict[str, Any]) -> ToolCall | None:
    """Return the call that a part describes, if it is of a tool that the model's provider ran."""
    kind, id = part.get("type"), label(part.get("id"))
    if kind in _HOSTED_CALLS:
        details = as_dict(part.get("server_tool_call"))
        arguments = first(part, "input", "arguments") or {key: details[key] for key in details if key != "type"}
        return ToolCall(label(part.get("name") or details.get("type")) or "", parse(arguments), id, hosted=True)
    if kind in _HOSTED_ITEMS:
        arguments, result = first(part, "arguments", "action", "queries", "code"), first(part, "output", "results")
        name = label(part.get("name")) or str(kind).removesuffix("_call")
        return ToolCall(name, parse(arguments), id, parse(result), label(part.get("error")), hosted=True)
    return None


def is_hosted_result(part: dict[str, Any]) -> bool:
    kind = part.get("type")
    return isinstance(kind, str) and (kind == "server_tool_call_response" or kind.endswith("_tool_result"))
