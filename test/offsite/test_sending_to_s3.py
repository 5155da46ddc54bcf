"""The daemon's side of the off-site copy, on a real S3 server."""

import re
import signal

from harness import parse_lsn, wait_until
from harness.backups import create_backup, store_with_backups
from harness.checks import catch_up, finish_segment
from harness.offsite import decode, wait_until_copied
from harness.s3 import PASSWORD, SECRET, S3Server


def test_a_missing_bucket_is_created_and_an_object_then_takes_one_request(lab, primary):
    s3, log = S3Server(lab), lab.root / "requests"
    remote = {"offsite": "s3:another/main", "rclone_config": s3.config, "offsite_interval": "200ms"}
    pmwal = lab.pmwal(log_level="debug", **remote)
    pmwal.push(primary.wal_file(primary.switch_wal()))
    wait_until_copied(pmwal)
    pmwal.stop()

    audits = pmwal.log.count("audited")
    pmwal.env |= {"RCLONE_DUMP": "headers", "RCLONE_LOG_FILE": str(log)}
    pmwal.start()
    wait_until(lambda: pmwal.log.count("audited") > audits, "the audit")
    before, rounds = len(log.read_text()), pmwal.log.count("has caught up")
    primary.commit("next")
    pmwal.push(primary.wal_file(primary.switch_wal()))
    wait_until(lambda: pmwal.log.count("has caught up") > rounds, "the segment")
    # The segment, the index, and the head twice.
    assert re.findall(r"DEBUG : ([A-Z]+) /", log.read_text()[before:]) == ["PUT"] * 4


def test_each_failure_of_s3_is_named_and_ends_unaided(lab, primary):
    s3 = S3Server(lab)
    proxy = lab.proxy(s3.port)
    config = s3.write_config("proxied.conf", port=proxy.port)
    pmwal = store_with_backups(
        primary,
        offsite=s3.remote(crypt=False),
        offsite_interval="500ms",
        rclone_config=s3.write_config("refused.conf", secret="wrong"),
    )

    def reload(**settings):
        pmwal.configure(**settings).process.send_signal(signal.SIGHUP)

    def copied_head():
        end = catch_up(pmwal, primary)
        status = wait_until_copied(pmwal)
        heads = [f"{pmwal.settings['offsite']}/heads/{status['store_id']}.{n}.json" for n in (1, 2)]
        texts = [s3.rclone("cat", head, check=False).stdout for head in heads]
        head = max(map(decode, filter(None, texts)), key=lambda head: head["sequence"])
        assert parse_lsn(head["end_lsn"]) >= end
        return head

    pmwal.wait_for_problem("access was refused")
    reload(rclone_config=config)
    copied_head()
    assert pmwal.status()["offsite"]["encryption"] == "none"

    name = finish_segment(pmwal, primary)
    reload(offsite=s3.remote())
    pmwal.wait_for_status(lambda status: status["offsite"]["encryption"] == "crypt", "crypt")
    backup = create_backup(pmwal)
    head = copied_head()
    assert [sent["id"] for sent in head["backups"]] == [backup["id"]]
    assert name not in s3.rclone("lsf", "-R", "s3:pmwal/vault").stdout

    proxy.cut()
    primary.commit("during the outage")
    pmwal.wait_for_problem("it is out of reach")
    s3.rclone("delete", f"{s3.remote()}/{head['store_id']}/wal", "--include", f"{name}.*")
    proxy.target_port = s3.port
    pmwal.wait_for_log(f'"wal/{name}.*" is missing')
    pmwal.wait_for_status(lambda status: not status["problems"], "a clean audit")
    copied_head()

    reload(rclone_config=s3.write_config("other-key.conf", password="another"))
    pmwal.wait_for_problem("cannot be decrypted")
    assert not any(secret in pmwal.log + str(pmwal.status()) for secret in (SECRET, PASSWORD))
