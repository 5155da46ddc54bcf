# shellcheck shell=sh
# Runs once inside the guest's new root file system, for image.sh.

kernel=$(basename /lib/modules/*)
mktirfs -o /boot/initrd -m no -M no \
    --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$kernel"

echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
printf '%s\n' virtio_console nfit nd_pmem dax_pmem device_dax >/etc/modules-load.d/guest.conf

# The guest has no network. Its one way in is a virtio port that only the test can open, so sshd
# serves that port alone, and asks for no password.
passwd --quiet --delete root
cat >/etc/ssh/port.conf <<'END'
HostKey /etc/ssh/ssh_host_ed25519_key
PermitRootLogin yes
PermitEmptyPasswords yes
LoginGraceTime 0
MaxSessions 100
END
cat >/etc/systemd/system/test-port.service <<'END'
[Unit]
Description=Commands from the test
[Service]
RuntimeDirectory=sshd
ExecStart=/bin/sh -c 'until [ -e /dev/virtio-ports/test ]; do sleep 0.2; done; \
    exec /usr/sbin/sshd -i -e -f /etc/ssh/port.conf <>/dev/virtio-ports/test >&0'
[Install]
WantedBy=multi-user.target
END
systemctl --quiet enable test-port.service
systemctl --quiet disable postgresql.service
# Emulation is slow, so nothing runs that no test needs.
systemctl --quiet disable ssh.service
systemctl --quiet mask getty.target serial-getty@.service apt-daily.timer apt-daily-upgrade.timer \
    e2scrub_all.timer e2scrub_reap.service dpkg-db-backup.timer fstrim.timer ndctl-monitor.service
echo 'jit = off' >"$(echo /etc/postgresql/*/main)/conf.d/guest.conf"
systemd-machine-id-setup
rm /tmp/prepare.sh
