#define COUNT (2 / 4)
typedef struct { int length; int data[0]; } message;

kernel void lengths(global message *m) {
    float registers[COUNT]; // warning zero-length-array
    local float tile[4][COUNT]; // warning zero-length-array
    for (int i = 0; i < COUNT; i++) registers[i] = tile[0][i];
    m->data[m->length] = 1;
}
