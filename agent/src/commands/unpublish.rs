use super::{complain, give_up, print};
use crate::{
    cli::Unpublish,
    facts::Fact,
    publish::node::{self, Removed},
    round::Inspector,
    settings::Settings,
    text::{escaped, quote},
};

pub async fn run(options: Unpublish) -> u8 {
    let mut inspector = Inspector::new(Settings { node: options.node.into(), ..Settings::default() });
    let name = inspector.connect().await;
    let removed = match inspector.api() {
        Fact::Read(api) => node::unpublish(api, &name).await,
        Fact::Absent | Fact::NotCollected => return give_up("this host has no credentials for an API server"),
        Fact::Unreadable(error) => return give_up(error),
    };
    match removed {
        Ok(Some(Removed { tainted_by })) => {
            if let Some(key) = tainted_by {
                let untaint = format!("kubectl taint node {name} {}", quote(format!("{key}-")));
                complain(format_args!(
                    "warning: Node {name} has lost the label {key}, and still has that taint, so pods that \
                    select the label no longer come and others stay away. Label it again, or run: {untaint}"
                ));
            }
            print(&format!("removed node53's marks from Node {}\n", escaped(&name)))
        }
        Ok(None) => print(&format!("Node {} has nothing of node53's\n", escaped(&name))),
        Err(error) => give_up(format_args!("cannot change Node {name}: {error}")),
    }
}
