from support import python


def test_membrane_and_plain_pyopencl_agree():
    plain, ours = (python("-c", f"{first}import launches") for first in ("", "import membrane; "))
    assert plain.returncode == ours.returncode == 0, plain.stderr + ours.stderr
    assert ours.stdout.splitlines() == plain.stdout.splitlines()
    assert plain.stdout.count(" Event ") > 100 and plain.stdout.count("Error ") > 100
