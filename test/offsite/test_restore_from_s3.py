"""With the site gone, a bucket alone brings the commits back. `./dev offsite` runs these."""

import pytest

from harness.backups import create_backup, store_with_backups
from harness.bare_host import BareHost, lose_site
from harness.offsite import wait_until_copied
from harness.s3 import PASSWORD, SECRET, S3Server


@pytest.mark.parametrize("crypt", [True, False], ids=["crypt", "plain"])
def test_a_bucket_alone_restores(lab, crypt):
    s3 = S3Server(lab)
    remote = s3.remote(crypt)
    primary = lab.postgres()
    pmwal = store_with_backups(
        primary, offsite=remote, rclone_config=s3.config, offsite_interval="1s"
    )
    create_backup(pmwal)
    primary.commit("in a finished segment")
    primary.write_wal(5 * primary.segment_size)
    primary.commit("in the open segment")
    last = primary.segment_name(primary.flush_lsn())
    beyond = primary.segment_name(primary.flush_lsn() + 2 * primary.segment_size)
    wait_until_copied(pmwal)
    lose_site(primary, pmwal)

    host = BareHost(primary, remote, s3.config)
    assert host.restored_notes() == ["in a finished segment", "in the open segment"]
    assert host.report("verify")["whole"]
    assert host.get(beyond).returncode == 1

    def stops(name, cause, place=remote, config=s3.config):
        result = BareHost(primary, place, config).get(name)
        assert result.returncode == 200 and cause in result.stderr, result.stderr
        assert SECRET not in result.stderr and PASSWORD not in result.stderr

    stops(beyond, "there is no off-site copy", place=s3.remote(crypt, "elsewhere"))
    if crypt:
        stops(beyond, "this key", config=s3.write_config("key.conf", password="another"))
    else:
        stops(beyond, "access was refused", config=s3.write_config("bad.conf", secret="another"))
    s3.rclone("delete", remote, "--include", f"{last}*")
    stops(last, "is missing")
    s3.stop()
    stops(beyond, "out of reach")
