//! A probe that died on this node, of nothing that has a name.

entries! {
    PacketDropped =>
        "Pods' packets are dropped on this node, and no more specific reason applies.",
        "A lost probe is captured on every interface. The finding gives the last interface that saw it, and the kernel's drop reason.",
        "Check what handles the packet after that interface.";
}
