/* Both chips have at least this much at these addresses. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

PHDRS { code PT_LOAD; }
ENTRY(fg_on_reset)

SECTIONS
{
    .text : {
        KEEP(*(.vectors))
        *(.text .text.* .rodata .rodata.*)
        . = ALIGN(4);
    } > FLASH :code

    /* In no segment, or a loader would clear it at each reset. */
    .kept (NOLOAD) : { *(.kept) } > RAM :NONE

    .bss (NOLOAD) : ALIGN(8) {
        fg_bss_start = .;
        *(.bss .bss.* COMMON)
        fg_bss_end = .;
    } > RAM :NONE

    .data : { *(.data .data.*) } > RAM :NONE
    /DISCARD/ : { *(.ARM.exidx*) }
}

fg_stack_top = ORIGIN(RAM) + LENGTH(RAM);
ASSERT(SIZEOF(.data) == 0, "start-up copies no initial values to RAM")
