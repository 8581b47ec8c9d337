/* An event loop for ASYNC jobs, which holds the module to what hosts expect of a wait fd. */
#include <openssl/async.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition); \
            ERR_print_errors_fp(stderr);                                                  \
            abort();                                                                      \
        }                                                                                 \
    } while (0)

#define MOST_JOBS 16

struct job {
    void (*work)(void *);
    void *argument;
    ASYNC_JOB *paused;
    ASYNC_WAIT_CTX *wait;
    int has_paused;
};

/* A library context with stock OpenSSL alone, which checks results. */
extern OSSL_LIB_CTX *judge;

/* Starts the jobs, and gives how many have paused. */
int start_jobs(struct job *jobs, int count, void (*work)(void *), void *argument);
/* Resumes each when its descriptor is readable, until all have ended. */
void finish_jobs(struct job *jobs, int count);
EVP_PKEY *load_key(OSSL_LIB_CTX *library, const char *path);
/* Signs in jobs until the device has started, if there is to be one. */
void warm_up(EVP_PKEY *rsa);
void sign_and_check(void *rsa);
int count_entries(const char *directory);
void compare(int jobs, int count, char **paths);
