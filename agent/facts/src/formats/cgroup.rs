//! `/proc/PID/cgroup`: the pod and the systemd unit that a process belongs to.

use crate::facts::Unit;

/// Each hierarchy's controllers and path. The unified hierarchy has no controller name.
#[derive(Clone, Debug, Default)]
pub struct Cgroups(Vec<(String, String)>);

impl Cgroups {
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            Some((controllers.to_owned(), path.to_owned()))
        };
        Self(text.lines().filter_map(entry).collect())
    }

    pub fn path(&self, controller: &str) -> Option<&str> {
        let entry = self
            .0
            .iter()
            .find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
        entry.map(|(_, path)| path.as_str())
    }

    pub fn mentions(&self, container_id: &str) -> bool {
        !container_id.is_empty() && self.0.iter().any(|(_, path)| path.contains(container_id))
    }

    pub fn pod_uid(&self) -> Option<String> {
        let uid = |part: &str| {
            let name = part.strip_suffix(".slice").unwrap_or(part);
            let uid = name
                .strip_prefix("pod")
                .or_else(|| Some(name.rsplit_once("-pod")?.1))?
                .replace('_', "-");
            let digits = uid.chars().filter(char::is_ascii_hexdigit).count();
            (digits >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-')).then_some(uid)
        };
        self.0
            .iter()
            .find_map(|(_, path)| path.rsplit(['/', ':']).find_map(uid))
    }

    /// Where systemd tracks the process.
    pub fn systemd_path(&self) -> Option<&str> {
        self.path("name=systemd").or_else(|| self.path(""))
    }

    pub fn unit(&self) -> Option<Unit> {
        let is_unit = |part: &&str| part.ends_with(".service") || part.ends_with(".scope");
        let mut units = self.systemd_path()?.split('/').filter(is_unit);
        let outer = units.next()?;
        let user = outer
            .strip_prefix("user@")
            .and_then(|rest| rest.strip_suffix(".service")?.parse().ok());
        // A container with a systemd of its own lies in a scope of the host's.
        match units.next_back() {
            Some(inner) if user.is_some() || outer.ends_with(".scope") => Some(Unit {
                name: inner.to_owned(),
                user,
            }),
            _ => Some(Unit {
                name: outer.to_owned(),
                user: None,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_found_under_every_cgroup_driver() {
        let uid = "0b7c1f0e-5d3a-4c55-9a51-2f1d7f0c9e11";
        let slice = uid.replace('-', "_");
        for path in [
            format!("0::/kubepods/burstable/pod{uid}/abc"),
            format!("0::/kubepods.slice/kubepods-pod{slice}.slice/crio-abc.scope/container"),
            format!(
                "3:cpu:/\n2:pids:/system.slice/containerd.service/kubepods-burstable-pod{slice}.\
                 slice:cri-containerd:a"
            ),
            format!(
                "0::/../../kubelet-kubepods-besteffort-pod{slice}.slice/cri-containerd-abc.scope"
            ),
        ] {
            assert_eq!(
                Cgroups::parse(&path).pod_uid().as_deref(),
                Some(uid),
                "{path}"
            );
        }
        assert_eq!(
            Cgroups::parse("0::/system.slice/podman.service").pod_uid(),
            None
        );
    }

    #[test]
    fn units_are_found_in_system_and_user_managers() {
        let unit = |text| {
            Cgroups::parse(text)
                .unit()
                .map(|unit| (unit.name, unit.user))
        };
        assert_eq!(
            unit("1:name=systemd:/system.slice/a.service/x\n0::/"),
            Some(("a.service".into(), None))
        );
        assert_eq!(
            unit("0::/user.slice/user-7.slice/user@7.service/app.slice/k.service"),
            Some(("k.service".into(), Some(7)))
        );
        assert_eq!(unit("0::/"), None);
    }
}
