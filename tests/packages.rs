//! The files that `scripts/package` wrote, as their distributions' tools see them.

use std::process::Command;

use node53_tests::{Host, packages};

struct Dist;

impl Host for Dist {
    fn shell(&self) -> Command {
        let mut command = Command::new("bash");
        command
            .current_dir(packages())
            .args(["-o", "pipefail", "-ec"]);
        command
    }
}

#[test]
fn the_packages_hold_the_same_parts_and_have_checksums() {
    assert_eq!(Dist.sh("sha256sum -c SHA256SUMS | wc -l"), "4");
    for listing in ["dpkg-deb -c *.deb", "rpm -qlvp *.rpm", "tar -tvf *.tar.gz"] {
        let files = Dist.sh(listing);
        for part in [
            "usr/bin/node53",
            "kubectl-node53 -> node53",
            "system/node53.service",
            "etc/node53/config.toml",
            "man1/node53-check.1.gz",
            "completions/node53",
            "_node53",
            "node53.fish",
        ] {
            assert!(files.contains(part), "{part} is not in {listing}: {files}");
        }
    }
}

#[test]
fn lintian_and_rpmlint_report_no_error() {
    Dist.sh("lintian --allow-root --fail-on error *.deb");
    Dist.sh("rpmlint --rpmlintrc ../packaging/rpmlintrc *.rpm");
}

#[test]
fn centos_7_has_the_glibc_and_the_rpm_that_it_needs() {
    let binary = node53_tests::agent_binary();
    assert_eq!(
        Dist.sh(&format!(
            "objdump -T {binary:?} | grep -o 'GLIBC_[0-9.]*' | sort -uV | tail -n 1"
        )),
        "GLIBC_2.17"
    );
    assert_eq!(
        Dist.sh("rpm -qp --qf '%{PAYLOADFORMAT} %{PAYLOADCOMPRESSOR}' *.rpm"),
        "cpio gzip"
    );
    let features = Dist.sh("rpm -qp --requires *.rpm | grep ^rpmlib | cut -d ' ' -f 1");
    assert_eq!(
        features,
        "rpmlib(CompressedFileNames)\nrpmlib(FileDigests)\nrpmlib(PayloadFilesHavePrefix)"
    );
}
