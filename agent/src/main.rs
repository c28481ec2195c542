mod startup;

fn main() -> std::process::ExitCode {
    startup::prepare();
    node53::main()
}
