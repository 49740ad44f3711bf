/* The compiled eBPF programs. */
    .section .rodata
    .global programs_object, programs_object_end
    .balign 8
programs_object:
    .incbin "programs.bpf.o"
programs_object_end:
    .section .note.GNU-stack, "", %progbits
