"""The attribute names that the SDK writes. They are stored, so they never change.

The GenAI names are spelled here because OpenTelemetry's constants package lags behind the conventions.
"""

OPERATION = "gen_ai.operation.name"
KIND = "spanloop.kind"
AGENT_NAME = "gen_ai.agent.name"
TOOL_NAME = "gen_ai.tool.name"
TOOL_READ_ONLY = "spanloop.tool.read_only"
TRACE_SPANS = "spanloop.trace.spans"  # on the root of a complete trace: how many spans it has
READ_ONLY_TOOLS = "spanloop.read_only_tools"  # of the resource
REPLAY_ANSWER = "spanloop.replay.answer"  # where a trial's tool call got its answer
UNTYPED_OBJECTS = "spanloop.output.untyped"  # a retriever returned objects, and does not say of which class

INPUT = "spanloop.input"
OUTPUT = "spanloop.output"
OTHER_EVENTS = "spanloop.output.events"  # what a stream held beside the text of its answer
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
INPUT_CUT = "spanloop.input.cut"
INPUT_REDACTED = "spanloop.input.redacted"
OUTPUT_CUT = "spanloop.output.cut"
OUTPUT_REDACTED = "spanloop.output.redacted"
CAPTURE = "spanloop.capture"
MIRROR = "spanloop.mirror"  # marks the copy, without content, that a host's exporters get

PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHED_INPUT_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
DOCUMENTS = "gen_ai.retrieval.documents"

SESSION_ID = "gen_ai.conversation.id"
USER_ID = "user.id"
TAGS = "spanloop.tags"
METADATA = "spanloop.metadata"
VARIANTS = "spanloop.variants"
ORIGIN = "spanloop.origin"

ENDING = "spanloop.ending"
CANCELLED = "cancelled"
CLOSED_EARLY = "closed_early"
CONTROL_FLOW = "control_flow"
ERROR_TYPE = "error.type"

CODE_FUNCTION = "code.function.name"
CODE_FILE = "code.file.path"
CODE_LINE = "code.line.number"
CODE = frozenset({CODE_FUNCTION, CODE_FILE, CODE_LINE})

FEEDBACK_TRACE_ID = "spanloop.feedback.trace_id"
FEEDBACK_PASSED = "spanloop.feedback.passed"
FEEDBACK_COMMENT = "spanloop.feedback.comment"

SCORE_NAME = "spanloop.score.name"
SCORE_VALUE = "spanloop.score.value"
SCORE_COMMENT = "spanloop.score.comment"
SCORE_TRACE_ID = "spanloop.score.trace_id"
SCORE_SPAN_ID = "spanloop.score.span_id"
SCORE_SESSION_ID = "spanloop.score.session_id"

# Set from the program's source and never from its data: few distinct values, and nothing to redact.
FROM_SOURCE = frozenset(
    {OPERATION, KIND, AGENT_NAME, TOOL_NAME, TOOL_READ_ONLY, CODE_FUNCTION, CODE_FILE, CODE_LINE, ORIGIN, ENDING}
)

# For each attribute that holds content, the flags that say how it differs from the real value.
_INPUTS = (INPUT, TOOL_ARGUMENTS, INPUT_MESSAGES, "input.value")
_OUTPUTS = (OUTPUT, TOOL_RESULT, OUTPUT_MESSAGES, DOCUMENTS, "output.value")
CUT_FLAGS = dict.fromkeys(_INPUTS, INPUT_CUT) | dict.fromkeys(_OUTPUTS, OUTPUT_CUT)
REDACTED_FLAGS = dict.fromkeys(_INPUTS, INPUT_REDACTED) | dict.fromkeys(_OUTPUTS, OUTPUT_REDACTED)
CUT_FLAGS[OTHER_EVENTS], REDACTED_FLAGS[OTHER_EVENTS] = f"{OTHER_EVENTS}.cut", f"{OTHER_EVENTS}.redacted"
