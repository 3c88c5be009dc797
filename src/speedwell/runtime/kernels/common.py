"""What nearly every fast module with a kernel needs, so that it takes one import."""

from ..guards.common import *
from .arithmetic import *
from .compiling import *
from .polls import *
