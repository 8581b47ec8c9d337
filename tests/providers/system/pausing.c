/* A provider whose TLS 1.3 key derivation pauses the job until another thread signals a wait fd.
 *
 * Like a device's driver, it cannot be cancelled, writes its answer to the job's stack, and takes a resume
 * for the answer. It answers only while the file named by PAUSING_HOLD is absent. */
#include <openssl/async.h>
#include <openssl/core_dispatch.h>
#include <openssl/kdf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct request {
    int fd;
    _Atomic int answered;
};

static const char wait_key;

static void *device(void *argument) {
    struct request *request = argument;
    const char *hold = getenv("PAUSING_HOLD");
    int fd = request->fd;
    if (access(hold, F_OK) == 0) dprintf(STDERR_FILENO, "pausing: held\n");
    while (access(hold, F_OK) == 0) usleep(5000);
    request->answered = 1;
    eventfd_write(fd, 1);
    return NULL;
}

static void release(ASYNC_WAIT_CTX *context, const void *key, OSSL_ASYNC_FD fd, void *data) {
    close(fd);
    dprintf(STDERR_FILENO, "pausing: released\n");
}

static int wait_for_device(ASYNC_JOB *job) {
    ASYNC_WAIT_CTX *context = ASYNC_get_wait_ctx(job);
    struct request request = {0};
    pthread_t thread;
    eventfd_t count;
    void *data;
    if (!ASYNC_WAIT_CTX_get_fd(context, &wait_key, &request.fd, &data)) {
        request.fd = eventfd(0, EFD_CLOEXEC);
        if (request.fd < 0 || !ASYNC_WAIT_CTX_set_wait_fd(context, &wait_key, request.fd, NULL, release)) return 0;
    }
    if (pthread_create(&thread, NULL, device, &request) != 0) return 0;
    pthread_detach(thread);
    ASYNC_pause_job();
    if (!request.answered) {
        dprintf(STDERR_FILENO, "pausing: resumed before the answer\n");
        abort();
    }
    dprintf(STDERR_FILENO, "pausing: answered\n");
    return eventfd_read(request.fd, &count) == 0;
}

static void *new_context(void *provider) {
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, "TLS13-KDF", "provider=default");
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
    EVP_KDF_free(kdf);
    return context;
}

static int derive(void *context, unsigned char *out, size_t length, const OSSL_PARAM params[]) {
    ASYNC_JOB *job = ASYNC_get_current_job();
    return (job == NULL || wait_for_device(job)) && EVP_KDF_derive(context, out, length, params) > 0;
}

static const OSSL_ALGORITHM *query(void *provider, int operation, int *no_cache) {
    static const OSSL_DISPATCH functions[] = {
        {OSSL_FUNC_KDF_NEWCTX, (void (*)(void))new_context},
        {OSSL_FUNC_KDF_FREECTX, (void (*)(void))EVP_KDF_CTX_free},
        {OSSL_FUNC_KDF_DERIVE, (void (*)(void))derive},
        {0},
    };
    static const OSSL_ALGORITHM algorithms[] = {{"TLS13-KDF", "provider=pausing", functions}, {0}};
    *no_cache = 0;
    return operation == OSSL_OP_KDF ? algorithms : NULL;
}

int OSSL_provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in, const OSSL_DISPATCH **out,
                       void **provider) {
    static const OSSL_DISPATCH functions[] = {{OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))query}, {0}};
    *out = functions;
    return 1;
}
