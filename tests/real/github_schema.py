"""Checks what passed through the stand-in GitHub against GitHub's published OpenAPI description.

    assert violations(github.requests) == []

The first use installs the description and a validator under `.cache/github-schema`.
A part that is missing or broken fails the test.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

DESCRIPTION_VERSION = "24.0.0"
VALIDATOR_VERSION = "4.26.0"
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "github-schema"

_REPOSITORY = "/repos/{owner}/{repo}"
_ISSUE = _REPOSITORY + "/issues/{issue_number}"
# The description leaves these refusals out of most operations, though they follow from a bad token, a repository
# that cannot be seen, or an issue that is transferred, locked or deleted. Each holds for the paths under its key.
_UNDECLARED_REFUSALS = {
    "/": {401},
    _REPOSITORY: {404},
    _ISSUE: {301, 410},
    _ISSUE + "/reactions": {403},
    _REPOSITORY + "/issues/comments/{comment_id}/reactions": {301, 403, 410},
    _REPOSITORY + "/pulls/comments/{comment_id}/reactions": {403},
    _REPOSITORY + "/actions/jobs/{job_id}/logs": {410},
}


def violations(requests):
    """One line for each distinct way in which a request or its answer departs from the description."""
    found = (
        f"{request.method} {request.path}: {problem}"
        for request in list(requests)
        if request.is_api and request.body != {}  # `doctor` leaves out every field, so that nothing is made
        for problem in _problems(request)
    )
    return list(dict.fromkeys(found))


def _problems(request):
    if not (template := _template(request.method.lower(), request.path)):
        yield "no such route"
        return
    operation = _description()["paths"][template][request.method.lower()]
    yield from _query_problems(request.query, operation)
    yield from _body_problems(request.body, operation)
    if request.status and not request.injected:
        yield from _answer_problems(request, template, operation)


def _query_problems(query, operation):
    parameters = map(_resolved, operation.get("parameters", []))
    declared = {parameter["name"]: parameter["schema"] for parameter in parameters if parameter["in"] == "query"}
    for name, value in query.items():
        if name not in declared:
            yield f"query parameter {name} is not declared"
        else:
            is_number = declared[name].get("type") == "integer" and value.isdecimal()
            yield from _misfits(f"query parameter {name}", int(value) if is_number else value, declared[name])


def _body_problems(body, operation):
    declared = operation.get("requestBody", {})
    if body is None:
        if declared.get("required"):
            yield "the request has no body"
    elif not declared:
        yield "the request takes no body"
    else:
        schema = _json_schema(declared)
        # The description allows any further key, which would let a misspelt one pass.
        closed = {"additionalProperties": False} if "properties" in schema else {}
        yield from _misfits("request", body, schema | closed)


def _answer_problems(request, template, operation):
    status, responses = request.status, operation["responses"]
    if status == 304:  # declared on few operations, but open to every conditional GET
        if request.method != "GET" or "if-none-match" not in request.headers:
            yield "status 304 answers no conditional request"
    elif str(status) in responses:
        if schema := _json_schema(_resolved(responses[str(status)])):
            yield from _misfits("answer", request.answer, schema)
    elif any(template.startswith(path) and status in statuses for path, statuses in _UNDECLARED_REFUSALS.items()):
        yield from _misfits("answer", request.answer, {"$ref": "#/components/schemas/basic-error"})
    else:
        yield f"status {status} is not declared"


def _misfits(what, value, schema):
    from jsonschema import Draft4Validator  # not at the top: it is installed on first use

    validator = Draft4Validator({"allOf": [schema], "components": _description()["components"]})
    for error in validator.iter_errors(value):
        # Of a choice between schemas, the deepest complaint tends to name the cause.
        while error.context:
            error = max(error.context, key=lambda inner: (len(inner.absolute_path), inner.validator != "type"))
        yield f"{what}{error.json_path[1:]}: {error.message[-200:]}"


def _json_schema(holder):
    return holder.get("content", {}).get("application/json", {}).get("schema")


def _resolved(node):
    if "$ref" not in node:
        return node
    *_, kind, name = node["$ref"].split("/")
    return _description()["components"][kind][name]


@cache
def _template(method, path):
    fitting = [template for template, pattern in _patterns(method).items() if pattern.fullmatch(path)]
    # `issues/comments` also fits `issues/{issue_number}`.
    return max(fitting, key=lambda template: (template.count("/"), -template.count("{")), default=None)


@cache
def _patterns(method):
    return {
        template: re.compile(re.sub(r"\{.*?\}", "[^/]+", template.replace("{ref}/", ".+/")))
        for template, operations in _description()["paths"].items()
        if method in operations
    }


@cache
def _description():
    folder = CACHE / f"{DESCRIPTION_VERSION}-{VALIDATOR_VERSION}-{sys.implementation.cache_tag}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not folder.exists():
            _install(folder)
    sys.path.append(str(folder / "python"))
    return json.loads((folder / "description.json").read_bytes(), object_hook=_without_nullable)


def _without_nullable(node):
    """`nullable` is OpenAPI's own word, which a JSON Schema validator would pass over."""
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


def _install(folder):
    if not shutil.which("npm"):
        raise RuntimeError("npm is not on PATH. Install it: it fetches GitHub's OpenAPI description.")
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        kept = Path(work, "kept")
        pip = [sys.executable, "-m", "pip", "install", "-q", "--target", kept / "python"]
        subprocess.run([*pip, f"jsonschema=={VALIDATOR_VERSION}"], check=True)
        # Packed and not installed, because one file of the package's 400 MB is needed.
        subprocess.run(
            ["npm", "pack", "--loglevel=error", f"@octokit/openapi@{DESCRIPTION_VERSION}"], cwd=work, check=True
        )
        with tarfile.open(next(Path(work).glob("*.tgz"))) as package:
            whole = json.load(package.extractfile("package/generated/api.github.com.json"))
        components = {kind: whole["components"][kind] for kind in ("schemas", "parameters", "responses")}
        (kept / "description.json").write_text(json.dumps({"paths": whole["paths"], "components": components}))
        kept.rename(folder)
