"""What nearly every fast module needs, so that it takes one import."""

from .dispatch import *
from .expectations import *
from .failures import *
from .inputs import *
