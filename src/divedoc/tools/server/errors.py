"""Every failure as a status and a body in the shape of OpenAI's errors."""

import json
import logging
from typing import Any

from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ...base.errors import InputError, one_line

HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
LONGEST_MESSAGE = 1000  # A message may quote what the client sent.
PASSWORD_IN_PYTHON = "open it with load_pages(source, password=...)"
PASSWORD_OVER_HTTP = "send it to /ask with its password in the field `password`"

logger = logging.getLogger(__name__)


class Refusal(Exception):
    """`code` is for programs, and `param` names the parameter at fault."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: Exception) -> Refusal:
        """A fault of the server's own is logged. The client is not shown it, since it could name local files."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, InputError):
            return cls(400, one_line(error).replace(PASSWORD_IN_PYTHON, PASSWORD_OVER_HTTP))
        if isinstance(error, ValidationError):
            return cls._of_parameter(error)
        if isinstance(error, FormParserError):
            return cls(400, "the body is not a valid multipart form; let an HTTP client build it, as curl -F does")
        if isinstance(error, HTTPException):
            return cls(error.status_code, error.detail)
        logger.error("A request failed", exc_info=error)
        cause = "ran out of memory" if isinstance(error, MemoryError) else "failed"
        return cls(500, f"the server {cause} on this request; its log has the details")

    @classmethod
    def _of_parameter(cls, error: ValidationError) -> Refusal:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or None
        subject = param or "the request"
        if first["type"] == "extra_forbidden":
            return cls(400, f"{subject} is not supported; leave it out", "unsupported_parameter", param)
        if first["type"] == "missing":
            return cls(400, f"{subject} is missing; add it to the request", "missing_required_parameter", param)
        if first["type"] == "value_error":
            return cls(400, f"{subject} {first['ctx']['error']}", "invalid_value", param)
        return cls(400, f"{subject} is not valid: {first['msg']}", "invalid_value", param)

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        param = self.param and self.param[:LONGEST_MESSAGE]
        return {"error": {"message": str(self)[:LONGEST_MESSAGE], "type": kind, "param": param, "code": self.code}}

    def response(self) -> Response:
        return Response(json.dumps(self.body()), self.status, HEADERS.get(self.status), "application/json")
