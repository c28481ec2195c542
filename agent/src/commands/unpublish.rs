use super::{give_up, print};
use crate::{cli::Unpublish, facts::Fact, publish::node, round::Inspector, settings::Settings, text::escaped};

pub async fn run(options: Unpublish) -> u8 {
    let mut inspector = Inspector::new(Settings { node: options.node.into(), ..Settings::default() });
    let name = inspector.connect().await;
    let removed = match inspector.api() {
        Fact::Read(api) => node::unpublish(api, &name).await,
        Fact::Absent | Fact::NotCollected => return give_up("this host has no credentials for an API server"),
        Fact::Unreadable(error) => return give_up(error),
    };
    match removed {
        Ok(true) => print(&format!("removed node53's marks from Node {}\n", escaped(&name))),
        Ok(false) => print(&format!("Node {} has nothing of node53's\n", escaped(&name))),
        Err(error) => give_up(format_args!("cannot change Node {name}: {error}")),
    }
}
