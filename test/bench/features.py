"""What each feature costs the commit path."""

import signal
import subprocess
import threading
import time
import urllib.request

from harness import Lab, Pmwal, free_port, system, wait_until
from harness.offsite import wait_until_copied

from .commits import PEER_DISK, PEER_TMPFS, RATE, compare
from .measure import RECEIVER_CORE, Comparison, Options, cpu_seconds, pinned, show
from .rig import DISK, NOISY_ROW, TMPFS, Rig, new_directory

IDLE_SECONDS = 20


def socket_conninfo(pmwal: Pmwal) -> str:
    return f"host={pmwal.directory} port=5480 user=postgres"


def metrics_address() -> str:
    return f"127.0.0.1:{free_port()}"


def scrape_every_second(lab: Lab, pmwal: Pmwal) -> None:
    url = f"http://{pmwal.settings['metrics_listen']}/metrics"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    done = threading.Event()
    failures: list[OSError] = []

    def scrape() -> None:
        while not done.wait(1):
            try:
                direct.open(url).read()
            except OSError as error:
                failures.append(error)

    def finish() -> None:
        done.set()
        scraper.join()
        assert not failures, f"a scrape failed: {failures[0]}"

    with pinned(RECEIVER_CORE):
        scraper = threading.Thread(target=scrape)
        scraper.start()
    lab.on_close(finish)


def attach_consumer(rig: Rig) -> subprocess.Popen[bytes]:
    """A pg_receivewal that streams from pmwal."""
    target = ["-d", socket_conninfo(rig.pmwal), "-D", new_directory(rig.lab, TMPFS)]
    with pinned(rig.receiver_cores):
        consumer = rig.lab.spawn("consumer", rig.primary.bindir / "pg_receivewal", *target)
    wait_until(lambda: rig.pmwal.status()["consumers"], "the consumer")
    return consumer


def encrypted_directory(lab: Lab) -> dict[str, object]:
    """The settings for an off-site copy that needs no server on these cores."""
    password = system.run(["rclone", "obscure", "-"], stdin="made up", env=lab.env).stdout
    text = f"[vault]\ntype = crypt\nremote = {new_directory(lab, DISK)}\npassword = {password}"
    return {"offsite": "vault:main", "rclone_config": lab.file("rclone.conf", text)}


def draining(lab: Lab, options: Options) -> None:
    """commits while draining with zstd"""
    rigs = {
        "none": Rig(lab).with_pmwal(TMPFS),
        "zstd": Rig(lab).with_pmwal(TMPFS, compression="zstd"),
    }
    for clients in (1, 16):
        loads = {name: rig.load(clients, NOISY_ROW, seconds=2) for name, rig in rigs.items()}
        title = f"Compression: 1 KiB inserts, a fifth random, {clients} client(s)"
        Comparison(title, loads, options.rounds).ratio("zstd", "none", RATE)


def scraping(lab: Lab, options: Options) -> None:
    """commits with a scrape of the metrics every second"""
    rigs = {
        name: Rig(lab).with_pmwal(TMPFS, metrics_listen=metrics_address())
        for name in ("left alone", "scraped", "also left alone")
    }
    scrape_every_second(lab, rigs["scraped"].pmwal)
    result = compare("Scrapes", rigs, 1, options)
    for figure in (RATE, "p99 us"):
        result.ratio("scraped", "left alone", figure)
        result.ratio("also left alone", "left alone", figure)  # the noise


def watching(lab: Lab, options: Options) -> None:
    """commits while the daemon looks at the primary, by default and ten times as often"""
    intervals = {"never": 0, "every 10 s": None, "every 1 s": "1s", "also never": 0}
    rigs = {
        name: Rig(lab).with_pmwal(TMPFS, primary_check_interval=interval)
        for name, interval in intervals.items()
    }
    for rig in rigs.values():
        rig.primary.require_standby("ANY 1 (pmwal, other)")  # so each look also counts standbys
    result = compare("Watching the primary", rigs, 1, options)
    for figure in (RATE, "p99 us"):
        for name in list(rigs)[1:]:  # the last is the noise
            result.ratio(name, "never", figure)
    before = {name: cpu_seconds(rig.pmwal.process.pid) for name, rig in rigs.items()}
    time.sleep(IDLE_SECONDS)
    for name, rig in rigs.items():
        used = cpu_seconds(rig.pmwal.process.pid) - before[name]
        show(f"idle CPU, looking {name}", 100 * used / IDLE_SECONDS, "%")


def consumers(lab: Lab, options: Options) -> None:
    """commits with a standby behind pmwal, and with a stalled consumer"""
    names = ["no consumer", "stalled consumer", "standby of pmwal", "standby of the primary"]
    rigs = {name: Rig(lab).with_pmwal(TMPFS) for name in names}
    _, stalled, behind, beside = rigs.values()
    attach_consumer(stalled).send_signal(signal.SIGSTOP)
    behind.add_standby(socket_conninfo(behind.pmwal))
    beside.add_standby(beside.primary.conninfo)
    result = compare("Consumers", rigs, 1, options)
    result.ratio("standby of pmwal", "standby of the primary", RATE)
    result.ratio("stalled consumer", "no consumer", RATE)


def everything(lab: Lab, options: Options) -> None:
    """commits with metrics, zstd, a standby and an off-site copy all on"""
    # Most rounds are too short to meet an upload. offsite-load measures whole intervals.
    ours = Rig(lab).with_pmwal(
        TMPFS, compression="zstd", metrics_listen=metrics_address(), **encrypted_directory(lab)
    )
    ours.add_standby(socket_conninfo(ours.pmwal))
    scrape_every_second(lab, ours.pmwal)
    rigs = {
        "pmwal, all on": ours,
        "floor": Rig(lab).with_floor(),
        PEER_TMPFS: Rig(lab).with_pg_receivewal(TMPFS),
        PEER_DISK: Rig(lab).with_pg_receivewal(DISK),
    }
    result = compare("All on, and the peers without a standby", rigs, 1, options)
    result.ratio("pmwal, all on", PEER_TMPFS, RATE)
    result.ratio("pmwal, all on", PEER_DISK, RATE)
    result.ratio("pmwal, all on", "floor", RATE)
    wait_until_copied(ours.pmwal)
    del rigs["floor"], rigs[PEER_DISK]
    result = compare("The same", rigs, 16, options)
    result.ratio("pmwal, all on", PEER_TMPFS, RATE)
