"""The rules. docs/rules.md says what each finds, and what is only a note."""

from __future__ import annotations

from ..rule import Rule
from .access import ForbiddenAccess
from .argument_data import ArgumentData
from .argument_size import ArgumentSize
from .argument_value import ArgumentValue
from .changed_upload import ChangedUpload
from .device_limit import DeviceLimit
from .gated_block import GatedBlock
from .layout import Layout
from .nan import NotFinite
from .overflow import Overflow
from .overlapping_buffers import OverlappingBuffers
from .overwritten_result import OverwrittenResult
from .race import Race
from .uninitialized import Uninitialized
from .unread_result import UnreadResult
from .unwaited_download import UnwaitedDownload
from .use_after_free import UseAfterFree

RULES: list[type[Rule]] = [
    Uninitialized,
    Overflow,
    Layout,
    ArgumentValue,
    DeviceLimit,
    ArgumentData,
    ArgumentSize,
    NotFinite,
    OverwrittenResult,
    UnreadResult,
    ForbiddenAccess,
    ChangedUpload,
    UnwaitedDownload,
    OverlappingBuffers,
    Race,
    GatedBlock,
    UseAfterFree,
]
