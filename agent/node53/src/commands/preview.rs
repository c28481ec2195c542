use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use node53_diagnose::preview;
use node53_facts::{
    Unreadable,
    change::{Change, LiveCluster},
};

use super::{Failure, USAGE, bad_usage, exit_code, look, print, print_json};
use crate::{
    cli::{Format, Preview},
    fleet::{AccessError, Connection},
    preview::{files, live},
    progress::waiting,
    publish::terminal,
};

const SIZE_LIMIT: u64 = 16 << 20;

pub async fn run(options: Preview) -> u8 {
    let is_chosen =
        options.cluster.kubeconfig.is_some() || options.cluster.context.context.is_some();
    let connection = match (!options.offline).then(|| Connection::open(&(&options.cluster).into()))
    {
        Some(Err(error)) if is_chosen => return bad_usage(error),
        Some(Err(AccessError::NoKubeconfig)) => None,
        opened => opened,
    };
    let of_context = connection
        .iter()
        .flatten()
        .map(|own| own.namespace.as_str())
        .next();
    let namespace = options
        .namespace
        .as_deref()
        .or(of_context)
        .unwrap_or("default");
    let Some(change) = read_all(&options.files, namespace) else {
        return USAGE;
    };
    let cluster = match connection.filter(|_| change.judged > 0) {
        Some(Ok(connection)) => {
            waiting("reading the cluster", live::read(&connection, &change)).await
        }
        Some(Err(error)) => live::unreached(Unreadable::new("the cluster", error.to_string())),
        None => LiveCluster::default(),
    };
    let verdict = preview(&change, &cluster);
    let written = match options.output {
        Format::Text => print(&terminal::preview::render(&verdict, look())),
        Format::Json => print_json(&verdict),
    };
    written.max(exit_code(verdict.status, options.fail_on))
}

/// Names every file that is broken.
fn read_all(paths: &[std::path::PathBuf], namespace: &str) -> Option<Change> {
    let (mut change, mut is_whole) = (Change::default(), true);
    for path in paths {
        let name = if path == Path::new("-") {
            "<stdin>".into()
        } else {
            path.to_string_lossy()
        };
        if let Err(cause) =
            read(path).and_then(|text| Ok(files::add(&mut change, &name, &text, namespace)?))
        {
            bad_usage(format_args!("{name}: {cause}"));
            is_whole = false;
        }
    }
    is_whole.then_some(change)
}

fn read(path: &Path) -> Result<String, Failure> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    if source.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)? as u64 > SIZE_LIMIT {
        return Err("it is larger than the limit of 16 MiB".into());
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!(
            "line {} is not UTF-8; save the file as UTF-8",
            valid.split(|&byte| byte == b'\n').count()
        )
        .into()
    })
}
