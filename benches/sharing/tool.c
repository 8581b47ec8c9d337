// A Valgrind tool that counts the cache lines that threads take from each other by writing to them.
//
// Two cores hide what sharing costs on two hundred, but a count does not.

#include "pub_tool_basics.h"
#include "pub_tool_clreq.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_gdbserver.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_stacktrace.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"

enum { LINE_BITS = 6, FRAMES = 8 };

typedef struct {
    VgHashNode node;
    ThreadId writer;
    // How often it has changed hands. Once is memory that was handed over, not shared.
    UInt moves;
} Line;

typedef struct {
    VgHashNode node;
    ULong moves;
    Addr frames[FRAMES];
    UInt depth;
} Site;

static VgHashTable *lines, *sites;
static ULong atomics, shared_writes, moves;

static void *find_or_add(VgHashTable *table, UWord key, SizeT size) {
    VgHashNode *node = VG_(HT_lookup)(table, key);
    if (node == NULL) {
        node = VG_(calloc)("sharing", 1, size);
        node->key = key;
        VG_(HT_add_node)(table, node);
    }
    return node;
}

static void note_site(ThreadId thread) {
    Addr frames[FRAMES];
    UInt depth = VG_(get_StackTrace)(thread, frames, FRAMES, NULL, NULL, 0);
    UWord key = 0;
    for (UInt frame = 0; frame < depth; frame++) key = key * 1000003 + frames[frame];
    Site *site = find_or_add(sites, key, sizeof(Site));
    VG_(memcpy)(site->frames, frames, sizeof frames);
    site->depth = depth;
    site->moves++;
}

static VG_REGPARM(2) void on_write(Addr address, UWord is_atomic) {
    ThreadId thread = VG_(get_running_tid)();
    Line *line = find_or_add(lines, address >> LINE_BITS, sizeof(Line));
    atomics += is_atomic;
    if (line->writer != thread && line->writer != VG_INVALID_THREADID && ++line->moves > 1) {
        moves++;
        note_site(thread);
    }
    shared_writes += line->moves > 1;
    line->writer = thread;
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word) {
    IRSB *out = deepCopyIRSBExceptStmts(in);
    for (Int index = 0; index < in->stmts_used; index++) {
        IRStmt *statement = in->stmts[index];
        Bool is_atomic = statement->tag == Ist_CAS;
        if (is_atomic || statement->tag == Ist_Store) {
            IRExpr *address = is_atomic ? statement->Ist.CAS.details->addr : statement->Ist.Store.addr;
            IRExpr **arguments = mkIRExprVec_2(address, mkIRExpr_HWord(is_atomic));
            addStmtToIRSB(out, IRStmt_Dirty(unsafeIRDirty_0_N(2, "on_write", on_write, arguments)));
        }
        addStmtToIRSB(out, statement);
    }
    return out;
}

// `vgdb report` prints the counts since the last report.
static void report(void) {
    VG_(HT_ResetIter)(sites);
    for (Site *site; (site = VG_(HT_Next)(sites)) != NULL; site->moves = 0) {
        if (site->moves == 0) continue;
        VG_(gdb_printf)("site %llu", site->moves);
        for (UInt frame = 0; frame < site->depth; frame++) {
            const HChar *name;
            VG_(gdb_printf)("\t%s", VG_(get_fnname)(VG_(current_DiEpoch)(), site->frames[frame], &name) ? name : "?");
        }
        VG_(gdb_printf)("\n");
    }
    VG_(gdb_printf)("atomics %llu\nshared_writes %llu\nmoves %llu\n", atomics, shared_writes, moves);
    atomics = shared_writes = moves = 0;
}

static Bool on_request(ThreadId thread, UWord *arguments, UWord *result) {
    Bool is_ours = arguments[0] == VG_USERREQ__GDB_MONITOR_COMMAND && VG_(strcmp)((HChar *)arguments[1], "report") == 0;
    if (is_ours) report();
    *result = is_ours;
    return is_ours;
}

static void start(void) {
    lines = VG_(HT_construct)("lines");
    sites = VG_(HT_construct)("sites");
}

static void finish(Int status) {}

static void describe(void) {
    VG_(details_name)("sharing");
    VG_(details_description)("cache lines that threads take from each other");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("");
    VG_(basic_tool_funcs)(start, instrument, finish);
    VG_(needs_client_requests)(on_request);
}

VG_DETERMINE_INTERFACE_VERSION(describe)
