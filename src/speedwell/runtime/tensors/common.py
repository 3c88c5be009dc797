"""What nearly every fast module with tensors needs, so that it takes one import."""

from ..guards.common import *
from .expectations import *
from .inputs import *
from .lanes import *
