use super::{Failure, give_up, look, print, print_json};
use crate::{
    cli::{Format, Rootless},
    fleet::{
        Connection,
        rollout::{self, Stock, Survey},
    },
};

pub async fn run(options: Rootless) -> u8 {
    report(&options).await.unwrap_or_else(give_up)
}

async fn report(options: &Rootless) -> Result<u8, Failure> {
    let (connection, key) = (
        Connection::open(&(&options.kubectl).into())?,
        &options.rootless_label,
    );
    Ok(match (&options.node, options.output) {
        (None, Format::Text) => print(&rollout::render_survey(
            &Survey::read(&connection, key).await?,
            look(),
        )),
        (None, Format::Json) => print_json(&Survey::read(&connection, key).await?),
        (Some(name), Format::Text) => print(&rollout::render_stock(
            &Stock::read(&connection, name, key).await?,
            look(),
        )),
        (Some(name), Format::Json) => print_json(&Stock::read(&connection, name, key).await?),
    })
}
