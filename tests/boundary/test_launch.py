from support import python


def test_membrane_and_plain_pyopencl_agree():
    plain, ours = (python("-c", f"{first}import launches") for first in ("", "import membrane; "))
    assert plain.returncode == ours.returncode == 0, plain.stderr + ours.stderr
    for own, other in zip(ours.stdout.splitlines(), plain.stdout.splitlines(), strict=True):
        assert own.startswith(other) if "Error " in other else own == other  # it may be explained
    assert plain.stdout.count(" Event ") > 100 and plain.stdout.count("Error ") > 100
