"""Applies a chat template as transformers does, and finds the assistant's turns in the result.

kerf runs this as a child process. The first line of input is a ChatTemplate of proto/plan.proto, and each further one
an example or a prompt; each gets a line in reply. Without Jinja2 it ends in silence.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import resource
import signal
import sys
from datetime import datetime
from typing import Any, NoReturn

try:
    from jinja2 import TemplateError, TemplateSyntaxError, nodes
    from jinja2.ext import Extension
    from jinja2.sandbox import ImmutableSandboxedEnvironment
except ImportError:
    sys.exit(1)

Message = dict[str, Any]
Span = tuple[int, int]

MOST_MESSAGES, MOST_SECONDS, MOST_BYTES = 1024, 60, 8 << 30
# Data must not change from one day to the next. This is the day that Llama 3's templates fall back on.
TRAINING_DAY = datetime(2024, 7, 26)
ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython", "function")}
ROLES.update(human="user", gpt="assistant", chatgpt="assistant", model="assistant", observation="tool")
# Noncharacters, which no template treats specially.
OPENS, CLOSES, HIDES = "\ufdd0", "\ufdd1", "\ufdd2"
REPLY = "Kerf replies"


class Fault(Exception):
    pass


class Refusal(Fault):
    pass


class Overtime(BaseException):
    pass


def refuse(message: str) -> NoReturn:
    raise Refusal(f"the chat template refuses it: {message}")


def give_up(*_: object) -> NoReturn:
    raise Overtime


def to_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def shared_length(first: str, second: str) -> int:
    return len(first) if second.startswith(first) else len(os.path.commonprefix([first, second]))


def any_of(tokens: list[str]) -> str:
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


class GenerationTags(Extension):
    tags = frozenset({"generation"})

    def __init__(self, environment: Any) -> None:
        super().__init__(environment)
        self.are_used = self.are_shown = False

    def parse(self, parser: Any) -> Any:
        self.are_used = True
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("enclose"), [], [], body).set_lineno(line)

    def enclose(self, caller: Any) -> str:
        return f"{OPENS}{caller()}{CLOSES}" if self.are_shown else caller()


class Template:
    def __init__(self, source: str, chat: dict[str, Any]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTags, "jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = to_json
        sandbox.globals.update({each["name"]: each["text"] for each in chat.get("variables", [])})
        sandbox.globals.update(raise_exception=refuse, strftime_now=TRAINING_DAY.strftime)
        self.compiled = sandbox.from_string(source)
        self.tags = sandbox.extensions[GenerationTags.identifier]
        self.special = re.compile(any_of(chat.get("special_tokens", [])))
        self.ends: list[str] = []
        self.header = self.obstacle = ""
        self.loses_replies = False
        try:
            self.learn_turns(
                chat.get("special_tokens", []), chat.get("other_tokens", []), sandbox.globals.get("eos_token", "")
            )
        except Exception as failure:
            self.obstacle = f"the chat template fails on a plain conversation: {failure}"
        if self.loses_replies:
            self.obstacle, self.tags.are_used = "the chat template leaves out replies that are plain strings", False
        if not self.ends and not self.obstacle:
            self.obstacle = "the chat template ends the assistant's turn with no special token of this tokenizer"

    def render(self, messages: list[Message], options: Message, prompts: bool = False) -> str:
        given = {"tools": None, "documents": None, **options}
        return self.compiled.render({**given, "messages": messages, "add_generation_prompt": prompts})

    def learn_turns(self, specials: list[str], others: list[str], eos: str) -> None:
        """From a short conversation: what opens a reply, and which tokens end one, that of a last reply first."""
        question, reply = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": REPLY}
        texts = [self.render([question, reply, *more], {}) for more in ([], [question])]
        self.loses_replies = REPLY not in texts[0]
        afters = [text.partition(REPLY)[2].partition("Hello")[0] for text in texts]
        if eos in specials and eos in afters[0][: shared_length(*afters)]:  # other tokens may come before it
            self.ends = [eos]
        for after in [] if self.ends else afters:
            found = re.match(rf"\s*({any_of(specials + others)})", after) or re.search(f"({any_of(specials)})", after)
            if not found:
                break
            if found[1] not in self.ends:
                self.ends.append(found[1])
        self.special = re.compile(any_of(specials + self.ends))
        prompt = self.render([question], {}, prompts=True)
        begin = shared_length(self.render([question], {}), prompt)
        begin = next(
            (min(begin, token.start()) for token in self.special.finditer(prompt) if token.end() > begin), begin
        )
        self.header = prompt[begin : shared_length(prompt, texts[1])]

    def hidden(self, value: Any) -> Any:
        """With each special token spoilt, but as long as it was: what a message says must not pass for its frame."""
        if isinstance(value, str):
            return (
                self.special.sub(lambda token: HIDES + token[0][1:], value).replace(OPENS, HIDES).replace(CLOSES, HIDES)
            )
        if isinstance(value, list):
            return [self.hidden(item) for item in value]
        return (
            {self.hidden(key): self.hidden(item) for key, item in value.items()} if isinstance(value, dict) else value
        )

    def text_and_targets(self, messages: list[Message], options: Message, first_trained: int) -> tuple[str, list[Span]]:
        text = frame = self.render(messages, options)
        self.refuse_lost_parts(messages, options, text)
        if (safe := self.hidden([messages, options])) != [messages, options]:
            messages, options = safe
            frame = self.render(messages, options)
        if len(frame) != len(text):
            raise Fault("a message has a special token that the chat template acts on, so its targets are not known")
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        is_trained = [index >= first_trained and messages[index].get("weight", 1) != 0 for index in turns]
        if self.tags.are_used:
            tagged = self.tagged_spans(messages, options, frame)
            if all(is_trained):
                return text, tagged
            if len(tagged) != len(turns):
                raise Fault(
                    "only some turns are targets, but the chat template's generation tags are not one to a turn"
                )
            return text, list(itertools.compress(tagged, is_trained))
        if self.obstacle:
            raise Fault(self.obstacle)
        spans = [(0, 0)]
        for index in turns:
            spans.append(self.span_of_turn(messages[: index + 1], options, frame, spans[-1][1]))
        return text, list(itertools.compress(spans[1:], is_trained))

    def refuse_lost_parts(self, messages: list[Message], options: Message, text: str) -> None:
        """Templates pass over what they do not know, and the replies would then be learned without their reasons."""
        for role in sorted({each["role"] for each in messages if each["content"]} - {"user", "assistant"}):
            changed = [
                {**each, "content": each["content"] + "?"} if each["role"] == role else each for each in messages
            ]
            if self.render(changed, options) == text:
                raise Fault(f"the chat template leaves out its {role} messages")
        without_calls = [{key: value for key, value in each.items() if key != "tool_calls"} for each in messages]
        with contextlib.suppress(TemplateError, Refusal):  # then it does heed them
            if any(each.get("tool_calls") for each in messages) and self.render(without_calls, options) == text:
                raise Fault("the chat template leaves out its tool_calls, so data.chat_template must give another")

    def tagged_spans(self, messages: list[Message], options: Message, frame: str) -> list[Span]:
        self.tags.are_shown = True
        try:
            parts = re.split(f"[{OPENS}{CLOSES}]", self.render(messages, options))
        finally:
            self.tags.are_shown = False
        if "".join(parts) != frame or len(parts) % 2 == 0:
            raise Fault("the chat template changes the text of its generation tags, so its targets are not known")
        bounds = [0]
        for part in parts:
            bounds.append(bounds[-1] + len(part))
        return [(bounds[index], bounds[index + 1]) for index in range(1, len(parts), 2)]

    def span_of_turn(self, messages: list[Message], options: Message, frame: str, done: int) -> Span:
        """Of the last of these messages. Templates write a turn differently once others follow it."""
        lost = Fault(f"message {len(messages)}, the assistant's, cannot be found in what the chat template makes of it")
        prompt = self.render(messages[:-1], options, prompts=True) if len(messages) > 1 else ""
        if prompt and frame.startswith(prompt) and len(prompt) >= done:
            begin = len(prompt)
        elif self.special.search(self.header) and (found := frame.find(self.header, done)) >= 0:
            begin = found + len(self.header)
        else:
            raise lost
        so_far = self.render(messages, options)
        own = shared_length(prompt, so_far)
        last = [*re.compile(rf"({any_of(self.ends)})(?:\s*\1)*").finditer(so_far, own)][-1:]
        tokens = self.ends
        # A call of a tool may end with a token of its own.
        closing = re.compile(rf"({self.special.pattern})\s*\Z").search(so_far, own)
        if closing and (not last or self.special.sub("", so_far[last[0].end() :]).strip()):
            last, tokens = [closing], [closing[1]]
        if not last:
            raise lost
        if last[0].end(1) > begin and frame.startswith(so_far[: last[0].end(1)]):
            return begin, last[0].end(1)
        end = re.compile(any_of(tokens)).search(frame, begin)
        if not end or (self.special.search(self.header) and self.header in frame[begin : end.start()]):
            raise lost
        return begin, end.end()


def read_message(given: Any, number: int) -> Message:
    if not isinstance(given, dict):
        raise Fault(f"message {number} is not an object")
    message = {key: value for key, value in given.items() if value is not None}
    role = message.pop("role" if "role" in message else "from", None)
    if not isinstance(role, str) or role.lower() not in ROLES:
        raise Fault(f"message {number} has the role {to_json(role)}, and not system, user, assistant or tool")
    content = message.pop("content" if "content" in message else "value", "" if "tool_calls" in message else None)
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise Fault(f"message {number} has no text as its content")
    return {"role": ROLES[role.lower()], "content": content, **message}


def list_in(record: Message, field: str) -> list[Any]:
    value = record[field]
    if isinstance(value, str) and value.lstrip().startswith("["):  # as tables keep what has no fixed shape
        try:
            value = json.loads(value)
        except ValueError as failure:
            raise Fault(f'the field "{field}" is a string that is not JSON: {failure}') from None
    if not isinstance(value, list):
        raise Fault(f'the field "{field}" is not a list')
    return value


def answer_example(record: Message, plain: Template, with_tools: Template) -> Message:
    field = next((name for name in ("messages", "conversations") if record.get(name) is not None), None)
    prompt = [] if field else list_in(record, "prompt")
    given = prompt + list_in(record, field or "completion")
    if not 0 < len(given) <= MOST_MESSAGES:
        raise Fault(f"the example has {len(given)} messages, and must have from 1 to {MOST_MESSAGES}")
    messages = [read_message(message, number) for number, message in enumerate(given, start=1)]
    if field == "conversations" and record.get("system") and messages[0]["role"] != "system":
        messages.insert(0, read_message({"role": "system", "content": record["system"]}, 0))
    options = dict(record.get("chat_template_kwargs") or {})
    options.update({name: list_in(record, name) for name in ("tools", "documents") if record.get(name)})
    text, spans = (with_tools if "tools" in options else plain).text_and_targets(messages, options, len(prompt))
    return {"text": text, "targets": [[len(text[:bound].encode()) for bound in span] for span in spans]}


def answer(request: Message, plain: Template, with_tools: Template) -> Message:
    try:
        if "prompt" in request:
            return {"text": plain.render(request["prompt"], {"strftime_now": datetime.now().strftime}, prompts=True)}
        return answer_example(request["example"], plain, with_tools)
    except Fault as fault:
        return {"fault": str(fault)}
    except Exception as failure:
        return {"fault": f"the chat template fails on it: {type(failure).__name__}: {failure}"}


def tell(reply: Message) -> None:
    signal.alarm(0)
    sys.stdout.buffer.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
    sys.stdout.buffer.flush()


def serve() -> None:
    overtime = f"the chat template took over {MOST_SECONDS} s for one conversation"
    chat = json.loads(sys.stdin.buffer.readline())
    signal.alarm(MOST_SECONDS)
    try:
        plain = Template(chat["source"], chat)
        with_tools = Template(chat["source_with_tools"], chat) if "source_with_tools" in chat else plain
    except TemplateSyntaxError as failure:
        return tell({"fault": f"line {failure.lineno} of the chat template: {failure.message}"})
    except (Overtime, RecursionError) as failure:
        return tell({"fault": str(failure) or overtime})
    tell({"ends": plain.ends[:1], "obstacle": "" if plain.tags.are_used else plain.obstacle})
    for line in sys.stdin.buffer:
        signal.alarm(MOST_SECONDS)
        try:
            tell(answer(json.loads(line), plain, with_tools))
        except Overtime:
            tell({"stop": overtime})
        except (RecursionError, ValueError) as failure:
            tell({"fault": f"Python cannot read the example: {failure}"})


if __name__ == "__main__":
    if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGALRM, give_up)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    serve()
