//! The kernel's records of what seccomp, AppArmor and SELinux have refused.

use jiff::Timestamp;

use crate::{facts::SecurityModule, text::clip};

/// One audit record of an operation that seccomp, AppArmor or SELinux refused.
#[derive(Debug, PartialEq)]
pub struct Denial {
    pub module: SecurityModule,
    pub at: Option<Timestamp>,
    pub process: String,
    /// The AppArmor profile or the SELinux context.
    pub profile: Option<String>,
    pub what: String,
}

impl Denial {
    /// Ubuntu either refuses the namespace, or moves its maker to a profile that refuses what comes
    /// next.
    pub fn is_about_user_namespaces(&self) -> bool {
        self.profile.as_deref() == Some("unprivileged_userns")
            || self.what.contains("operation=userns_create")
    }
}

fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record
        .split(' ')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        .map(|value| value.trim_matches('"'))
}

fn fields(record: &str, names: &[&str]) -> String {
    let present = names
        .iter()
        .filter_map(|name| Some(format!("{name}={}", field(record, name)?)));
    present.collect::<Vec<_>>().join(" ")
}

/// A line of `audit.log`, or of the kernel's log. `logged_at` is for a record that has lost its own
/// time.
pub fn denial(record: &str, logged_at: Option<Timestamp>) -> Option<Denial> {
    let (module, profile, what) = if field(record, "apparmor") == Some("DENIED") {
        let what = fields(
            record,
            &["operation", "name", "capname", "family", "denied_mask"],
        );
        (SecurityModule::AppArmor, field(record, "profile"), what)
    } else if record.contains("avc:  denied") && field(record, "permissive") != Some("1") {
        let (actions, _) = record.split_once("{ ")?.1.split_once(" }")?;
        let what = format!(
            "{actions} {}",
            fields(record, &["tclass", "name", "src", "dest"])
        );
        (SecurityModule::SeLinux, field(record, "scontext"), what)
    // The action that only logs is 0x7ffc0000.
    } else if (record.contains("SECCOMP") || record.contains("type=1326"))
        && field(record, "code")? != "0x7ffc0000"
    {
        (SecurityModule::Seccomp, None, fields(record, &["syscall"]))
    } else {
        return None;
    };
    let seconds = record
        .split_once("audit(")
        .and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
    Some(Denial {
        module,
        at: seconds
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .or(logged_at),
        process: field(record, "comm")?.to_owned(),
        profile: profile.map(str::to_owned),
        what: clip(&what, 160),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_modules_refusal_is_read_and_a_mere_complaint_is_not() {
        let read = |record: &str| {
            denial(record, None).map(|denial| (denial.profile.unwrap_or_default(), denial.what))
        };
        let apparmor = r#"audit: type=1400 audit(9.1:2): apparmor="DENIED" operation="create" profile="tight" pid=3 comm="coredns" family="inet""#;
        let selinux = r#"type=AVC msg=audit(9.1:2): avc:  denied  { name_bind } for  pid=3 comm="coredns" src=53 scontext=u:r:container_t:s0:c1,c2 tclass=udp_socket permissive=0"#;
        let seccomp = r#"SECCOMP auid=1 pid=3 comm="coredns" sig=31 syscall=49 code=0x80000000"#;
        assert_eq!(
            read(apparmor),
            Some(("tight".into(), "operation=create family=inet".into()))
        );
        assert_eq!(
            read(selinux),
            Some((
                "u:r:container_t:s0:c1,c2".into(),
                "name_bind tclass=udp_socket src=53".into()
            ))
        );
        assert_eq!(read(seccomp), Some((String::new(), "syscall=49".into())));
        assert_eq!(denial(apparmor, None).unwrap().at.unwrap().as_second(), 9);
        for harmless in [
            apparmor.replace("DENIED", "ALLOWED"),
            selinux.replace("=0", "=1"),
            seccomp.replace("0x8000", "0x7ffc"),
        ] {
            assert_eq!(read(&harmless), None);
        }
    }
}
