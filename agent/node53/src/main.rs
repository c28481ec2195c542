fn main() -> std::process::ExitCode {
    node53::main()
}
