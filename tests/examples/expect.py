"""What expect.sh is to the tests in Bash."""

import subprocess


def expect(status, text, *command):
    """Checks that the command exits so, and says so on the right stream. Returns its output."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status and text in (done.stderr if status else done.stdout), done
    assert status == 0 or not done.stdout, done
    return done.stdout
