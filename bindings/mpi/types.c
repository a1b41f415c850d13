/* Translates MPI's predefined datatypes and operators to Allfold's. */
#include <pthread.h>
#include <string.h>

#include "interposer.h"

typedef enum type_class { REAL, COMPLEX, SIGNED, UNSIGNED, BYTE, LOGICAL, CLASS_COUNT } type_class;

typedef struct datatype_entry {
    MPI_Datatype datatype;
    type_class class; /* CLASS_COUNT ends the table */
    unsigned char bytes;
    unsigned char type; /* an allfold_type, or 0 if none matches */
} datatype_entry;

typedef struct op_entry {
    MPI_Op mpi_op;
    allfold_op op;
    unsigned class_mask; /* 0 ends the table */
} op_entry;

enum {
    INTEGER_CLASSES = 1 << SIGNED | 1 << UNSIGNED,
    ORDERED_CLASSES = INTEGER_CLASSES | 1 << REAL,
    BITWISE_CLASSES = INTEGER_CLASSES | 1 << BYTE
};

enum { MAX_DATATYPES = 48, MAX_OPS = 12, MAX_ELEMENT_BYTES = 16 };

/* Filled at run time, since Open MPI's handles are resolved then. The most common come first. */
static datatype_entry datatypes[MAX_DATATYPES];
static op_entry ops[MAX_OPS];
static atomic_bool are_tables_filled;

/* The size of a Fortran datatype depends on how the MPI library was built. */
static void add_datatype(MPI_Datatype datatype, type_class class) {
    static const unsigned char types_by_size[CLASS_COUNT][MAX_ELEMENT_BYTES + 1] = {
        [REAL] = {[4] = ALLFOLD_F32, [8] = ALLFOLD_F64},
        [COMPLEX] = {[8] = ALLFOLD_F32, [16] = ALLFOLD_F64},
        [SIGNED] = {[1] = ALLFOLD_I8, [2] = ALLFOLD_I16, [4] = ALLFOLD_I32, [8] = ALLFOLD_I64},
        [UNSIGNED] = {[1] = ALLFOLD_U8, [2] = ALLFOLD_U16, [4] = ALLFOLD_U32, [8] = ALLFOLD_U64},
        [BYTE] = {[1] = ALLFOLD_U8},
        [LOGICAL] = {[1] = ALLFOLD_BOOL}};
    static int datatype_count;
    int bytes = 0;
    if (datatype != MPI_DATATYPE_NULL && NEXT(PMPI_Type_size)(datatype, &bytes) == MPI_SUCCESS &&
        bytes > 0 && bytes <= MAX_ELEMENT_BYTES)
        datatypes[datatype_count++] =
            (datatype_entry){datatype, class, bytes, types_by_size[class][bytes]};
    datatypes[datatype_count].class = CLASS_COUNT;
}

static void fill_datatypes(void) {
    const struct {
        MPI_Datatype datatype;
        type_class class;
    } predefined[] = {
        {MPI_DOUBLE, REAL},
        {MPI_FLOAT, REAL},
        {MPI_INT, SIGNED},
        {MPI_DOUBLE_PRECISION, REAL},
        {MPI_REAL, REAL},
        {MPI_INTEGER, SIGNED},
        {MPI_LONG, SIGNED},
        {MPI_LONG_LONG, SIGNED},
        {MPI_SHORT, SIGNED},
        {MPI_SIGNED_CHAR, SIGNED},
        {MPI_INT64_T, SIGNED},
        {MPI_INT32_T, SIGNED},
        {MPI_INT16_T, SIGNED},
        {MPI_INT8_T, SIGNED},
        {MPI_AINT, SIGNED},
        {MPI_OFFSET, SIGNED},
        {MPI_COUNT, SIGNED},
        {MPI_UNSIGNED, UNSIGNED},
        {MPI_UNSIGNED_LONG, UNSIGNED},
        {MPI_UNSIGNED_LONG_LONG, UNSIGNED},
        {MPI_UNSIGNED_SHORT, UNSIGNED},
        {MPI_UNSIGNED_CHAR, UNSIGNED},
        {MPI_UINT64_T, UNSIGNED},
        {MPI_UINT32_T, UNSIGNED},
        {MPI_UINT16_T, UNSIGNED},
        {MPI_UINT8_T, UNSIGNED},
        {MPI_BYTE, BYTE},
        {MPI_C_BOOL, LOGICAL},
        {MPI_CXX_BOOL, LOGICAL},
        {MPI_C_DOUBLE_COMPLEX, COMPLEX},
        {MPI_C_FLOAT_COMPLEX, COMPLEX},
        {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
        {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
        {MPI_DOUBLE_COMPLEX, COMPLEX},
        {MPI_COMPLEX, COMPLEX},
#ifdef MPI_REAL8 /* an MPI without Fortran may lack these */
        {MPI_REAL8, REAL},
        {MPI_REAL4, REAL},
        {MPI_COMPLEX16, COMPLEX},
        {MPI_COMPLEX8, COMPLEX},
        {MPI_INTEGER8, SIGNED},
        {MPI_INTEGER4, SIGNED},
        {MPI_INTEGER2, SIGNED},
        {MPI_INTEGER1, SIGNED},
#endif
    };
    static_assert(sizeof predefined / sizeof *predefined < MAX_DATATYPES);
    for (size_t i = 0; i < sizeof predefined / sizeof *predefined; i++)
        add_datatype(predefined[i].datatype, predefined[i].class);
}

static void fill_tables(void) {
    const op_entry predefined[] = {{MPI_SUM, ALLFOLD_SUM, ORDERED_CLASSES | 1 << COMPLEX},
                                   {MPI_MAX, ALLFOLD_MAX, ORDERED_CLASSES},
                                   {MPI_MIN, ALLFOLD_MIN, ORDERED_CLASSES},
                                   {MPI_PROD, ALLFOLD_PROD, ORDERED_CLASSES},
                                   {MPI_BAND, ALLFOLD_AND, BITWISE_CLASSES},
                                   {MPI_BOR, ALLFOLD_OR, BITWISE_CLASSES},
                                   {MPI_BXOR, ALLFOLD_XOR, BITWISE_CLASSES},
                                   {MPI_LAND, ALLFOLD_AND, 1 << LOGICAL},
                                   {MPI_LOR, ALLFOLD_OR, 1 << LOGICAL},
                                   {MPI_LXOR, ALLFOLD_XOR, 1 << LOGICAL}};
    static_assert(sizeof predefined < sizeof ops);
    memcpy(ops, predefined, sizeof predefined);
    fill_datatypes();
    are_tables_filled = true;
}

bool translate_reduction(MPI_Datatype datatype, MPI_Op op, reduction_spec *result) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!are_tables_filled)
        pthread_once(&once, fill_tables);
    const datatype_entry *type_match = datatypes;
    const op_entry *op_match = ops;
    while (type_match->datatype != datatype && type_match->class != CLASS_COUNT)
        type_match++;
    while (op_match->mpi_op != op && op_match->class_mask)
        op_match++;
    *result = (reduction_spec){.type = type_match->type,
                               .op = op_match->op,
                               .component_count = type_match->class == COMPLEX ? 2 : 1,
                               .element_bytes = type_match->bytes,
                               .is_order_independent = type_match->class > COMPLEX};
    return type_match->type && op_match->class_mask >> type_match->class & 1;
}
