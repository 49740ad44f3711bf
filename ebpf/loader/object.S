/* The compiled eBPF programs. */
    .section .rodata
    .global programs_object, programs_object_end
    .balign 8
programs_object:
    .incbin "sandbox.bpf.o"
programs_object_end:
    .global tracker_object, tracker_object_end
    .balign 8
tracker_object:
    .incbin "tracker.bpf.o"
tracker_object_end:
    .global writers_object, writers_object_end
    .balign 8
writers_object:
    .incbin "writers.bpf.o"
writers_object_end:
    .section .note.GNU-stack, "", %progbits
