//! Prints the rules as node53's collector lists them.

fn main() {
    println!(
        "{}",
        serde_json::to_string(&node53_linux::collect::rules::of_this_host().unwrap()).unwrap()
    );
}
