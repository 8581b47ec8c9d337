/* Tries operations with many keys and options, sensible or not, and prints a line for each that is the same on every
 * run: a result, or whether a random one verifies, or OpenSSL's reason for refusing. */
#include <fenv.h>
#include <openssl/provider.h>
#include <openssl/rsa.h>
#include <string.h>

#include "jobs.h"

#define COUNT(array) (int)(sizeof array / sizeof *array)
#define LINE 1400

enum kind { SIGN_BYTES, SIGN_MESSAGE, SIGN_PIECES, DERIVE, DERIVE_BAD_PEER, GENERATE };

struct trial {
    enum kind kind;
    int key;
    /* Each is "name:value", with commas between. */
    const char *options, *hash;
    /* Of the input or, for an agreement, of the room for its result. */
    size_t size;
    char line[LINE];
};

static EVP_PKEY *keys[32], *judges_keys[32];
static struct trial *trials;
static int trial_count, next_trial;
static unsigned char input[100000];

static int set_options(EVP_PKEY_CTX *context, const char *options) {
    char copy[200], *rest = strcpy(copy, options);
    for (char *value; (value = strsep(&rest, ",")) && *value;) {
        char *name = strsep(&value, ":");
        if (EVP_PKEY_CTX_ctrl_str(context, name, value) <= 0) return 0;
    }
    return 1;
}

static void print_bytes(struct trial *trial, const unsigned char *bytes, size_t length) {
    for (size_t i = 0; i < length; i++) sprintf(trial->line + 2 * i, "%02x", bytes[i]);
}

static int verifies(struct trial *trial, const unsigned char *signature, size_t length) {
    EVP_PKEY *key = judges_keys[trial->key];
    EVP_PKEY_CTX *raw = EVP_PKEY_CTX_new_from_pkey(judge, key, NULL), *inner;
    EVP_MD_CTX *hashing = EVP_MD_CTX_new();
    int result = trial->kind == SIGN_BYTES
        ? EVP_PKEY_verify_init(raw) == 1 && set_options(raw, trial->options) &&
            EVP_PKEY_verify(raw, signature, length, input, trial->size) == 1
        : EVP_DigestVerifyInit_ex(hashing, &inner, trial->hash, judge, NULL, key, NULL) == 1 &&
            set_options(inner, trial->options) && EVP_DigestVerify(hashing, signature, length, input, trial->size) == 1;
    EVP_PKEY_CTX_free(raw);
    EVP_MD_CTX_free(hashing);
    return result;
}

static int sign(struct trial *trial) {
    unsigned char signature[512];
    size_t length = sizeof signature, too_short = 10, half = trial->size / 2;
    EVP_PKEY *key = keys[trial->key];
    EVP_PKEY_CTX *raw = EVP_PKEY_CTX_new(key, NULL), *inner;
    EVP_MD_CTX *hashing = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();
    int done = trial->kind == SIGN_BYTES
        ? EVP_PKEY_sign_init(raw) == 1 && set_options(raw, trial->options)
        : EVP_DigestSignInit_ex(hashing, &inner, trial->hash, NULL, NULL, key, NULL) == 1 && set_options(inner, trial->options);
    if (done && trial->kind == SIGN_BYTES) {
        CHECK(EVP_PKEY_sign(raw, signature, &too_short, input, trial->size) <= 0);
        ERR_clear_error();
        done = EVP_PKEY_sign(raw, signature, &length, input, trial->size) == 1;
    } else if (done && trial->kind == SIGN_MESSAGE) {
        done = EVP_DigestSign(hashing, signature, &length, input, trial->size) == 1;
    } else if (done) {
        /* Signs the first half, and goes on with the rest in a copy. */
        size_t first_length = length;
        done = EVP_DigestSignUpdate(hashing, input, half) == 1 && EVP_DigestSignFinal(hashing, signature, &first_length) == 1 &&
            EVP_MD_CTX_copy_ex(copy, hashing) == 1 && EVP_DigestSignUpdate(copy, input + half, trial->size - half) == 1 &&
            EVP_DigestSignFinal(copy, signature, &length) == 1;
    }
    int is_random = EVP_PKEY_is_a(key, "EC") ? !strstr(trial->options, "nonce-type")
        : EVP_PKEY_is_a(key, "RSA-PSS") || strstr(trial->options, "pss");
    if (done && is_random) strcpy(trial->line, verifies(trial, signature, length) ? "verifies" : "does not verify");
    else if (done) print_bytes(trial, signature, length);
    EVP_PKEY_CTX_free(raw);
    EVP_MD_CTX_free(hashing);
    EVP_MD_CTX_free(copy);
    return done;
}

static int agree(OSSL_LIB_CTX *library, EVP_PKEY *ours, EVP_PKEY *peer, const char *options, unsigned char *secret, size_t *length) {
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(library, ours, NULL), *copy = NULL;
    int done = EVP_PKEY_derive_init(context) == 1 && set_options(context, options) && EVP_PKEY_derive_set_peer(context, peer) == 1 &&
        (copy = EVP_PKEY_CTX_dup(context)) && EVP_PKEY_derive(copy, secret, length) == 1;
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_CTX_free(copy);
    return done;
}

static int derive(struct trial *trial) {
    unsigned char secret[200], point[200] = {0};
    size_t length = trial->size, point_length;
    EVP_PKEY *key = keys[trial->key], *peer = EVP_PKEY_dup(key);
    int done = 1;
    if (trial->kind == DERIVE_BAD_PEER) {
        /* Off a NIST curve, and of small order on the others. */
        done = EVP_PKEY_get_octet_string_param(key, "encoded-pub-key", point, sizeof point, &point_length) == 1;
        if (done) memset(point + EVP_PKEY_is_a(key, "EC"), 0, 56);
        done = done && EVP_PKEY_set1_encoded_public_key(peer, point, point_length) == 1;
    }
    done = done && agree(NULL, key, peer, trial->options, secret, &length);
    if (done) print_bytes(trial, secret, length);
    EVP_PKEY_free(peer);
    return done;
}

/* A key like the trial's, which must be whole, in the same form, and agree with it. */
static int generate(struct trial *trial) {
    unsigned char secrets[2][200];
    size_t lengths[2] = {200, 200};
    char form[32] = "", encoding[32] = "";
    EVP_PKEY *key = NULL, *model = keys[trial->key];
    EVP_PKEY_CTX *context = trial->hash ? EVP_PKEY_CTX_new_from_name(NULL, trial->hash, NULL) : EVP_PKEY_CTX_new(model, NULL);
    int done = EVP_PKEY_keygen_init(context) == 1 && set_options(context, trial->options) && EVP_PKEY_generate(context, &key) == 1;
    if (done) {
        EVP_PKEY_CTX *checker = EVP_PKEY_CTX_new(key, NULL);
        EVP_PKEY_get_utf8_string_param(key, "point-format", form, sizeof form, NULL);
        EVP_PKEY_get_utf8_string_param(key, "encoding", encoding, sizeof encoding, NULL);
        int is_whole = EVP_PKEY_check(checker);
        int agrees = agree(NULL, key, model, "", secrets[0], &lengths[0]) &&
            agree(judge, judges_keys[trial->key], key, "", secrets[1], &lengths[1]) && !memcmp(secrets[0], secrets[1], lengths[1]);
        sprintf(trial->line, "%d bits, %s %s, whole %d, agrees %d", EVP_PKEY_get_bits(key), form, encoding, is_whole, agrees);
        EVP_PKEY_CTX_free(checker);
    }
    EVP_PKEY_free(key);
    EVP_PKEY_CTX_free(context);
    return done;
}

static void run_trials(void *unused) {
    while (next_trial < trial_count) {
        struct trial *trial = &trials[next_trial++];
        /* One kernel computes in doubles, and must not depend on how its host rounds. */
        fesetround((int[]){FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}[next_trial % 4]);
        int done = trial->kind == GENERATE ? generate(trial) : trial->kind >= DERIVE ? derive(trial) : sign(trial);
        const char *reason = ERR_reason_error_string(ERR_peek_error());
        if (!done) sprintf(trial->line, "fails: %s", reason ? reason : "no reason");
        ERR_clear_error();
    }
}

static void add(enum kind kind, int key, const char *options, const char *hash, size_t size) {
    trials = realloc(trials, ++trial_count * sizeof *trials);
    trials[trial_count - 1] = (struct trial){kind, key, options, hash, size, ""};
}

static void add_trials(int key) {
    static const char *rsa_options[] = {
        "", "rsa_padding_mode:pss", "rsa_padding_mode:pss,rsa_pss_saltlen:digest", "rsa_padding_mode:pss,rsa_pss_saltlen:32",
        "rsa_padding_mode:pss,rsa_pss_saltlen:max", "rsa_padding_mode:pss,rsa_pss_saltlen:0", "rsa_padding_mode:x931",
        "rsa_padding_mode:pss,rsa_pss_saltlen:digest,rsa_mgf1_md:sha1", "rsa_padding_mode:none", "rsa_padding_mode:oaep",
        "digest:sha256", "digest:sha256,rsa_padding_mode:pss,rsa_pss_saltlen:digest", "digest:md5-sha1", NULL};
    static const char *ec_options[] = {"", "digest:sha256", "digest:sha256,nonce-type:1", NULL};
    static const char *hashes[] = {NULL, "SHA1", "SHA224", "sha384", "SHA512", "SHA512-256", "SHA3-256", "SHAKE128"};
    static const size_t sizes[] = {0, 20, 32, 36, 64, 245, 246, 256};
    static const char *generation[] = {"", "point-format:compressed", "encoding:explicit", "group:P-384", "group:x25519"};
    int is_rsa = EVP_PKEY_is_a(keys[key], "RSA") || EVP_PKEY_is_a(keys[key], "RSA-PSS");
    /* Long keys are slow, and differ in nothing that the later options reach. */
    int most = EVP_PKEY_get_bits(keys[key]) > 2048 ? 3 : 100;
    for (const char **options = is_rsa ? rsa_options : ec_options; *options && most--; options++) {
        for (int i = 0; i < COUNT(sizes); i++) add(SIGN_BYTES, key, *options, NULL, sizes[i]);
        for (int i = 0; i < COUNT(hashes); i++) add(SIGN_MESSAGE, key, *options, hashes[i], 130 * i);
        add(SIGN_PIECES, key, *options, "SHA256", 1000);
        add(SIGN_PIECES, key, *options, "SHA256", sizeof input);
    }
    if (is_rsa) return;
    add(DERIVE, key, "", NULL, 200);
    add(DERIVE, key, "", NULL, 16);
    add(DERIVE, key, "kdf-type:X963KDF,kdf-digest:sha256,kdf-outlen:40", NULL, 40);
    add(DERIVE, key, "ecdh_cofactor_mode:1", NULL, 200);
    add(DERIVE_BAD_PEER, key, "", NULL, 200);
    for (int i = 0; i < COUNT(generation); i++) add(GENERATE, key, generation[i], NULL, 0);
    add(GENERATE, key, "group:P-256", "EC", 0);
    add(GENERATE, key, "group:secp384r1,point-format:compressed", "EC", 0);
    add(GENERATE, key, "", "EC", 0);
    add(GENERATE, key, "", "X25519", 0);
}

void compare(int job_count, int count, char **paths) {
    struct job jobs[MOST_JOBS];
    CHECK(count <= COUNT(keys) && job_count <= MOST_JOBS && (judge = OSSL_LIB_CTX_new()));
    for (int i = 0; i < COUNT(input); i++) input[i] = i * 7;
    for (int key = 0; key < count; key++) {
        keys[key] = load_key(NULL, paths[key]);
        judges_keys[key] = load_key(judge, paths[key]);
        add_trials(key);
    }
    if (job_count == 0) run_trials(NULL);
    else warm_up(keys[0]);
    start_jobs(jobs, job_count, run_trials, NULL);
    finish_jobs(jobs, job_count);
    for (struct trial *trial = trials; trial < trials + trial_count; trial++)
        printf("key %d, kind %d, %s, %s, %zu: %s\n", trial->key, trial->kind, trial->options, trial->hash ? trial->hash : "-",
               trial->size, trial->line);
}
