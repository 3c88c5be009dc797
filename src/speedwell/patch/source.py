"""A source file as text, and back to the very bytes that it had."""

import io
import tokenize
from dataclasses import dataclass
from pathlib import Path

from speedwell.errors import UserError


@dataclass(frozen=True)
class Source:
    text: str
    """With its own line endings."""
    encoding: str

    @staticmethod
    def read(path: str | Path) -> "Source":
        try:
            data = Path(path).read_bytes()
            encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            return Source(data.decode(encoding), encoding)
        except (OSError, SyntaxError, UnicodeDecodeError) as error:
            raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

    @property
    def data(self) -> bytes:
        return self.text.encode(self.encoding)
