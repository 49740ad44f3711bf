"""A scripted server of Anthropic's Messages API. It refuses the conversations that the real one refuses."""
import collections
import json
import re

HOST, KEY = "anthropic.api.test", "sk-ant-scripted-5e1c"
# The fields that a block must have, and those that it may have, beside its type and cache_control.
BLOCKS = {("user", "text"): ({"text"}, {"citations"}),
          ("user", "tool_result"): ({"tool_use_id"}, {"content", "is_error"}),
          ("assistant", "text"): ({"text"}, {"citations"}),
          ("assistant", "thinking"): ({"thinking", "signature"}, set()),
          ("assistant", "tool_use"): ({"id", "name", "input"}, {"caller"})}
SIGNATURE = "c2lnbmVk"


class Refusal(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error"):
        super().__init__(message)
        self.status, self.kind = status, kind


def require(condition, *refusal):
    if not condition:
        raise Refusal(*refusal)


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check_block(role, block):
    require((role, block["type"]) in BLOCKS, f"a message of the {role} cannot have a {block['type']} block")
    needed, optional = BLOCKS[role, block["type"]]
    require(needed <= block.keys() <= needed | optional | {"type", "cache_control"},
            f"a {block['type']} block has the wrong fields: {list(block)}")
    require(block.get("text", "x").strip(), "a text block is blank")
    require(block.get("signature", SIGNATURE) == SIGNATURE, "a thinking block has a wrong signature")
    require(block.get("content") or not block.get("is_error"), "an error result is empty")


def check_conversation(messages):
    """Stricter than the API in one way: that would join two messages of one role."""
    roles = [message["role"] for message in messages]
    require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"],
            "roles must take turns, from the user's to the user's")
    open_calls, all_calls = [], []
    for message in messages:
        blocks = blocks_of(message)
        require(blocks, "a message is empty")
        for block in blocks:
            check_block(message["role"], block)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(open_calls), f"the calls {open_calls} have the results {results}")
        require(all(block["type"] == "tool_result" for block in blocks[:len(results)]),
                "results must come first in their message")
        open_calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        all_calls += open_calls
    require(len(set(all_calls)) == len(all_calls), "two calls have one id")


def check_request(headers, request):
    require(headers["x-api-key"] == KEY, "invalid x-api-key", 401, "authentication_error")
    require(headers["anthropic-version"], "the anthropic-version header is missing")
    require(request.get("model") and request.get("max_tokens", 0) > 0, "model and max_tokens are required")
    require(not re.search("[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)), "a lone surrogate")
    for tool in request.get("tools", []):
        require(re.fullmatch(r"[\w-]{1,128}", tool["name"]) and tool["input_schema"]["type"] == "object",
                f"the tool {tool['name']} is malformed")
    check_conversation(request["messages"])


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": SIGNATURE}


def call(name, **fields):
    return {"type": "tool_use", "name": name, "input": fields}


def block_events(block):
    """Its start, and its deltas, which are cut without regard to words or lines."""
    if block["type"] == "tool_use":
        start, kind, field, whole = {"input": {}}, "input_json", "partial_json", json.dumps(block["input"])
    else:
        kind = field = block["type"]
        start, whole = {field: ""}, block[field]
    deltas = [{"type": f"{kind}_delta", field: whole[at:at + 7]} for at in range(0, len(whole), 7)]
    if kind == "thinking":
        start["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return {**block, **start}, deltas


class Model:
    def __init__(self, internet):
        internet.routes["v1"] = self.serve
        self.script = collections.deque()
        self.requests, self.refusals = [], []

    def will_say(self, *parts, stop_reason=None):
        """Adds a reply. A part is a block, or a function that is called when the stream has got there."""
        self.script.append((parts, stop_reason))

    def will_refuse(self, message):
        self.script.append(Refusal(message))

    def heard(self, back=1):
        """The blocks of the last message of a recent request."""
        return blocks_of(self.requests[-back]["messages"][-1])

    def serve(self, http):
        request = json.loads(http.body)
        try:
            check_request(http.headers, request)
            require(http.path.split("?")[0] == "/v1/messages" and request.get("stream"), "not scripted")
            require(self.script, "the script has run out")
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            reply = refusal
        else:
            self.requests.append(request)
            reply = self.script.popleft()
        if isinstance(reply, Refusal):
            http.reply({"type": "error", "error": {"type": reply.kind, "message": str(reply)}}, reply.status)
        else:
            http.stream(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
                        for event in self.events(request, *reply))

    def events(self, request, parts, stop_reason):
        number, index, ending = len(self.requests), 0, "end_turn"
        yield {"type": "message_start",
               "message": {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": [],
                           "model": request["model"], "usage": {"input_tokens": 100, "output_tokens": 1}}}
        yield {"type": "ping"}
        for part in parts:
            if callable(part):
                part()
                continue
            if part["type"] == "tool_use":
                part, ending = {**part, "id": f"toolu_{number}_{index}"}, "tool_use"
            start, deltas = block_events(part)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
            index += 1
        yield {"type": "message_delta", "delta": {"stop_reason": stop_reason or ending},
               "usage": {"output_tokens": 20}}
        yield {"type": "message_stop"}
