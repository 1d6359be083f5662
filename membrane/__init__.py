from .boundary.install import install as _install
from .boundary.api import *
from .registry.errors import *
from .registry.debug import debug
_install()
