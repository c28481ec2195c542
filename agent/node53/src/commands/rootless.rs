use super::{Failure, give_up, look, print, print_json};
use crate::{
    cli::{Format, Rootless},
    fleet::{
        Connection,
        rollout::{self, Stock, Survey},
    },
    progress::waiting,
};

pub async fn run(options: Rootless) -> u8 {
    report(&options).await.unwrap_or_else(give_up)
}

async fn report(options: &Rootless) -> Result<u8, Failure> {
    let (connection, key) = (
        Connection::open(&(&options.kubectl).into())?,
        &options.rootless_label,
    );
    let Some(name) = &options.node else {
        let survey = Survey::read(&connection, key).await?;
        return Ok(match options.output {
            Format::Text => print(&rollout::render_survey(&survey, look())),
            Format::Json => print_json(&survey),
        });
    };
    let stock = waiting("asking the API server", Stock::read(&connection, name, key)).await?;
    Ok(match options.output {
        Format::Text => print(&rollout::render_stock(&stock, look())),
        Format::Json => print_json(&stock),
    })
}
