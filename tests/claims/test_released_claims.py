"""Claims of this code and of a build of release 9db1d55, on one host."""

import asyncio
import sys

import pytest
from claiming import HOLD, attempt, folder, in_thread, start, wait_for_line  # noqa: F401
from support import ROOT, UNOPTIMISED, run

from gpuprobe import aio, claim

RELEASE = "9db1d55"
WHOLE, BOOKING = {}, {"free": "50GiB", "share": True}  # Two such bookings do not fit.

pytestmark = [pytest.mark.slow, pytest.mark.gpu_sim("single")]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Words to put before Python, so that it imports the release."""
    if run("git", "cat-file", "-e", RELEASE, cwd=ROOT, status=None).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    run("sh", "-c", f'git archive {RELEASE} | tar -x -C "$0"', source, cwd=ROOT)
    options = "--no-build-isolation", "--no-deps", "--target", site
    run(sys.executable, "-m", "pip", "install", *options, source, env=UNOPTIMISED)
    words = "env", f"PYTHONPATH={site}"
    run(*words, sys.executable, "-c", "import gpuprobe._claims.board")  # Only it has this module.
    return words


@pytest.mark.parametrize("theirs", [WHOLE, BOOKING])
@pytest.mark.parametrize("ours", [WHOLE, BOOKING])
def test_each_keeps_the_other_out(release, start, ours, theirs):  # noqa: F811
    holder = start(HOLD.format(f"**{theirs}"), under=release)
    assert holder.stdout.readline().startswith("GPU-")
    assert f"pid {holder.pid}" in attempt(**ours)
    holder.communicate("")
    with claim(**ours, timeout=60):
        said, error = start(HOLD.format(f"**{theirs}, timeout=0"), under=release).communicate("")
    assert (said, "WaitTimeoutError" in error, "claimed by" in error) == ("", True, True)


def test_bookings_that_fit_share_the_gpu(release, start):  # noqa: F811
    with claim(free="20GiB", share=True):
        holder = start(HOLD.format(f"**{BOOKING}, timeout=0"), under=release)
        assert holder.stdout.readline().startswith("GPU-")
        assert attempt(free="5GiB", share=True) == [0]


def test_they_wait_in_one_line(release, start):  # noqa: F811
    holder = start(HOLD.format(""))
    assert holder.stdout.readline()
    first = start(HOLD.format(""), under=release)
    wait_for_line(1)
    with in_thread() as second:
        wait_for_line(2)
        third = start(HOLD.format(""), under=release)
        wait_for_line(3)
        holder.kill()
        assert first.stdout.readline().startswith("GPU-")
        first.kill()
        assert second.outcome() == [0]
    assert third.stdout.readline().startswith("GPU-")


def test_it_honours_a_joint_record_as_that_grows_and_shrinks(release, start):  # noqa: F811
    def theirs():
        return start(HOLD.format(f"**{BOOKING}, timeout=0"), under=release).communicate("")

    async def main():
        async with aio.claim(free="20GiB", share=True):
            async with aio.claim(free="20GiB", share=True):
                assert "for 40.0 GiB" in theirs()[1]
            assert theirs()[0].startswith("GPU-")

    asyncio.run(main())
