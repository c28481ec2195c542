/* The kernel maps 64 KiB around each page of code that runs. Sorted by name, a module's functions
   share their pages, and those of a module that the daemon never runs stay on disk: 1 MiB less. */
SECTIONS {
  .text : { *(SORT_BY_NAME(.text.*)) *(.text) }
} INSERT AFTER .eh_frame;
