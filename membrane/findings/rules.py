"""What each rule finds, in one sentence. docs/rules.md has an example of each."""

CRASH = "crash"  # of a launch's copy in a worker, or of the program itself
CAUSES_OF_CRASH = (
    "The usual causes are an access far out of bounds, a barrier that only some work-items reach, "
    "a loop that never ends, and a large private array."
)

DESCRIPTIONS = {
    "leak": "Memory, or a number of objects, keeps growing under a holder that has no bound",
    "unused": "Memory has piled up early, and was never used again",
    "race": "Two commands that nothing orders touch the same bytes, and one writes them",
    "use-after-free": "SVM or a host array is freed under a command that was not waited for",
    "host-memory": "A host array is changed or can be read while the device may be using it",
    "access": "Memory is used in a way that its flags or a map forbid",
    "overflow": "A kernel writes past the size that was asked for",
    "uninitialized": "A download, a map or a kernel gets memory that was never written",
    "argument-type": "A kernel is given data or a scalar of another type than its parameter has",
    "layout": "Data in C order is taken for data in Fortran order, or the reverse",
    "unread-result": "A kernel's results are never read, or an upload overwrites them first",
    "device-limit": "A launch needs more local or constant memory than its device has",
    "nan": "A NaN or an infinity is made by a kernel, or comes in from the host",
    "reduction": "A reduction or a scan is not associative, or its neutral element is not neutral",
    "out-of-bounds": "A kernel reads or writes outside an argument or an array",
    "grid": "A kernel ignores a dimension of its grid, or asks for one that is missing",
    "kernel-race": "Two work-items touch the same bytes in no fixed order, and one writes them",
    "barrier": "Only some work-items of a group reach a barrier",
    "undefined-behavior": "A kernel does something that OpenCL leaves undefined",
    "compiler-warning": "The compiler warns of a line in a kernel's source",
    "nondeterminism": "Two equal runs of a launch give different results",
    "device-difference": "A launch gives other results on another device, beyond rounding",
    "crash": "A launch crashes the driver",
    "not-replayed": "A kernel was never replayed, so nothing inside it was checked",
    "small-transfers": "Many transfers are so small that their fixed cost outweighs their work",
    "small-launches": "Many launches are so small that their fixed cost outweighs their work",
    "repeated-upload": "The same bytes are uploaded again and again, though nothing changes them",
    "repeated-build": "One line builds the same source again and again, but for its numbers",
    "repeated-kernel": "One line asks a program for the same kernel again and again",
    "idle-device": "The device has no work for most of the run",
}
