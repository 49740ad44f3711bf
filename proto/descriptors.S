    .section .rodata
    .global proto_descriptors, proto_descriptors_end
proto_descriptors:
    .incbin "descriptors.bin"
proto_descriptors_end:

    .section .note.GNU-stack, "", %progbits
