//! The examples with which each command's help opens.

pub const ALL: &str = "Examples:
  sudo node53 check                # why is DNS broken on this node?
  node53 check worker-1            # the same, with only a kubeconfig
  node53 why shop/web-1 ledger     # why can this pod not resolve that name?
  node53 fleet                     # which nodes are broken?";

pub const CHECK: &str = "Examples:
  sudo node53 check                      # this node
  node53 check worker-1                  # another, with only a kubeconfig
  sudo node53 check --observe 30s        # DNS is slow, or fails now and then
  sudo node53 check --fail-on warning    # a new image, before it joins
  node53 check --from node.json          # a snapshot";

pub const WHY: &str = "Examples:
  node53 why shop/web-1 ledger
  node53 why -n shop deploy/web https://api.corp.example:8443
  node53 why shop/web-1 _http._tcp.ledger.payments --type SRV";

pub const PREVIEW: &str = "Examples:
  node53 preview Corefile
  helm template shop ./chart | node53 preview -n shop -
  node53 preview --offline --fail-on warning policy.yaml";

pub const TOP: &str = "Examples:
  sudo node53 top                        # live
  node53 top worker-1 --for 30s -o json";

pub const RUN: &str = "Examples:
  sudo node53 run
  sudo node53 run --metrics-listen 0.0.0.0:10531
  node53 run --check-config              # only validate the settings";

pub const STATUS: &str = "Examples:
  node53 status                          # of the daemon on this node
  node53 status worker-1 --verbose";

pub const HISTORY: &str = "Examples:
  sudo node53 history --since 12h
  node53 history worker-1 --incident 20260131-031000";

pub const EXPLAIN: &str = "Examples:
  node53 explain ResolverLoop
  node53 explain UnknownHostException
  node53 explain 'bind: permission denied'";

pub const SNAPSHOT: &str = "Examples:
  sudo node53 snapshot >node.json
  node53 snapshot worker-1 --incident 20260131-031000 >node.json";

pub const FLEET: &str = "Examples:
  node53 fleet
  node53 fleet -o html >fleet.html
  node53 fleet -o name --reason BindDenied";

pub const ROOTLESS: &str = "Examples:
  node53 rootless                        # which nodes are rootless?
  node53 rootless worker-1               # what would its taint affect?";

pub const UNPUBLISH: &str = "Examples:
  sudo node53 unpublish                  # this node
  node53 unpublish --all";

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::cli::Cli;

    #[test]
    fn each_help_opens_with_examples_that_parse_and_ends_with_the_overrides() {
        let all = Cli::command();
        for command in all
            .get_subcommands()
            .filter(|own| !own.is_hide_set())
            .chain([&all])
        {
            let help = command.clone().term_width(100).render_help().to_string();
            let examples = help.strip_prefix("Examples:\n").expect(&help).lines();
            for example in examples.take_while(|line| !line.is_empty()) {
                let called = example[example.find("node53 ").unwrap()..]
                    .split('>')
                    .next();
                let words = shlex::split(called.unwrap()).unwrap();
                all.clone().try_get_matches_from(words).expect(example);
            }
            assert!(
                help.find("--data-dir")
                    .is_none_or(|at| Some(at) > help.find("--help"))
            );
        }
    }
}
