//! The profiles that a container runs under, and what the kernel says that they have refused it.

use node53_facts::{
    Confinement, Program, SecurityModule,
    formats::{audit::Denial, oci},
};

use crate::{collect::audit, view::View};

pub fn of(info: &oci::Info) -> Vec<Confinement> {
    let process = info.runtime_spec.as_ref().map(|spec| &spec.process);
    let profiles = [
        (SecurityModule::Seccomp, info.seccomp_profile()),
        (
            SecurityModule::AppArmor,
            process.map(|process| process.apparmor_profile.clone()),
        ),
        (
            SecurityModule::SeLinux,
            process.map(|process| process.selinux_label.clone()),
        ),
    ];
    let confined = profiles.into_iter().filter_map(|(module, profile)| {
        Some(Confinement {
            module,
            profile: profile?,
            denied: None,
        })
    });
    confined
        .filter(|confinement| !["", "unconfined"].contains(&confinement.profile.as_str()))
        .collect()
}

pub fn add_denials<'a>(view: &View, programs: impl Iterator<Item = &'a mut Program>) {
    let mut suspects = programs
        .filter(|program| !program.confinement.is_empty() && has_complained(program))
        .peekable();
    if suspects.peek().is_none() {
        return;
    }
    let denials = audit::denials(view);
    for program in suspects {
        let since = program
            .previous
            .as_ref()
            .unwrap_or(&program.latest)
            .started_at;
        for confinement in &mut program.confinement {
            let is_its = |denial: &&Denial| {
                // Many containers share the runtime's default profile.
                let is_by_name = program.name.starts_with(&denial.process)
                    || program.image.contains(&denial.process);
                denial.module == confinement.module
                    && denial
                        .profile
                        .as_ref()
                        .is_none_or(|profile| *profile == confinement.profile)
                    && (is_by_name || denial.module == SecurityModule::SeLinux)
                    && denial
                        .at
                        .zip(since)
                        .is_some_and(|(at, since)| at.as_second() + 1 >= since.as_second())
            };
            confinement.denied = denials
                .iter()
                .rev()
                .find(is_its)
                .map(|denial| denial.what.clone());
        }
    }
}

fn has_complained(program: &Program) -> bool {
    let mut runs = std::iter::once(&program.latest).chain(&program.previous);
    runs.any(|run| run.exit.as_ref().is_some_and(|exit| exit.code != 0))
}
