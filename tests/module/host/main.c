/* A host for the module. usage: host SCENARIO RSA_KEY, or host compare JOBS KEY... It aborts if a check fails. */
#include <openssl/provider.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jobs.h"

static const char *key_path;

static int threads(void) { return count_entries("/proc/self/task"); }

static int descriptors(void) { return count_entries("/proc/self/fd"); }

/* Our threads end by themselves, a moment after they are told to. */
static void wait_until_at_most(int (*count)(void), int most) {
    for (int tries = 0; count() > most; tries++) CHECK(poll(NULL, 0, 10) == 0 && tries < 4000);
}

static void *sign_in_jobs(void *rsa) {
    struct job jobs[6];
    start_jobs(jobs, 6, sign_and_check, rsa);
    finish_jobs(jobs, 6);
    return NULL;
}

static void many_threads(EVP_PKEY *rsa) {
    warm_up(rsa);
    int threads_before = threads(), descriptors_before = descriptors();
    for (int round = 0; round < 2; round++) {
        pthread_t all[48];
        EVP_PKEY *unused_so_far = load_key(NULL, key_path);
        for (int i = 0; i < 48; i++) CHECK(pthread_create(&all[i], NULL, sign_in_jobs, unused_so_far) == 0);
        for (int i = 0; i < 48; i++) pthread_join(all[i], NULL);
        EVP_PKEY_free(unused_so_far);
    }
    wait_until_at_most(threads, threads_before);
    wait_until_at_most(descriptors, descriptors_before);
}

static void wait_for(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_with_jobs_paused(EVP_PKEY *rsa, int depth) {
    struct job job;
    int paused = start_jobs(&job, 1, sign_and_check, rsa), result;
    pid_t child = fork();
    if (child == 0) {
        /* The descriptor is the parent's, so the child comes back without waiting for it. */
        if (paused) CHECK(ASYNC_start_job(&job.paused, job.wait, &result, NULL, NULL, 0) == ASYNC_FINISH);
        ASYNC_WAIT_CTX_free(job.wait);
        sign_in_jobs(rsa);
        if (depth > 1) fork_with_jobs_paused(rsa, depth - 1);
        exit(0);
    }
    wait_for(child);
    finish_jobs(&job, 1);
    sign_in_jobs(rsa);
}

static void forks(EVP_PKEY *rsa) {
    sign_and_check(rsa);
    CHECK(threads() == 1);
    pid_t child = fork();
    if (child == 0) {
        warm_up(rsa);
        exit(0);
    }
    wait_for(child);
    warm_up(rsa);
    fork_with_jobs_paused(rsa, 2);
}

static void unload(void) {
    int threads_after_first = 0, descriptors_after_first = 0;
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    for (int round = 0; round < 3; round++) {
        OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();
        CHECK(OSSL_LIB_CTX_load_config(library, getenv("OPENSSL_CONF")));
        OSSL_LIB_CTX *before = OSSL_LIB_CTX_set0_default(library);
        EVP_PKEY *rsa = load_key(NULL, key_path);
        warm_up(rsa);
        sign_in_jobs(rsa);
        EVP_PKEY_free(rsa);
        OSSL_LIB_CTX_set0_default(before);
        OSSL_LIB_CTX_free(library);
        CHECK(!OSSL_PROVIDER_available(NULL, "qatcrypto"));
        /* The device model keeps some of both. */
        if (round == 0) threads_after_first = threads(), descriptors_after_first = descriptors();
        wait_until_at_most(threads, getenv("QAT_MODEL") ? threads_after_first : 1);
        wait_until_at_most(descriptors, descriptors_after_first);
    }
}

static void drop_jobs(EVP_PKEY *rsa) {
    warm_up(rsa);
    int before = descriptors();
    for (int dropped = 0; dropped < 20;) {
        struct job first, others[2];
        int paused = start_jobs(&first, 1, sign_and_check, rsa);
        start_jobs(others, 2, sign_and_check, rsa);
        ASYNC_WAIT_CTX_free(first.wait);
        finish_jobs(others, 2);
        dropped += paused;
    }
    CHECK(descriptors() <= before);
}

static void sign_with_pauses_blocked(void *rsa) {
    ASYNC_block_pause();
    sign_and_check(rsa);
    ASYNC_unblock_pause();
}

static int sign_as_job(void *rsa) {
    sign_and_check(*(void **)rsa);
    return 1;
}

static void unpausable(EVP_PKEY *rsa) {
    struct job jobs[3];
    ASYNC_JOB *job = NULL;
    struct rlimit limit;
    int result;
    warm_up(rsa);
    CHECK(start_jobs(jobs, 3, sign_with_pauses_blocked, rsa) == 0);
    CHECK(ASYNC_start_job(&job, NULL, &result, sign_as_job, &rsa, sizeof rsa) == ASYNC_FINISH);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(start_jobs(jobs, 3, sign_and_check, rsa) == 0);
}

static void exit_with_jobs_paused(EVP_PKEY *rsa) {
    struct job jobs[MOST_JOBS];
    warm_up(rsa);
    while (start_jobs(jobs, MOST_JOBS - 1, sign_and_check, rsa) == 0) finish_jobs(jobs, MOST_JOBS - 1);
}

int main(int count, char **arguments) {
    CHECK(count >= 3);
    const char *scenario = arguments[1];
    key_path = arguments[2];
    if (!strcmp(scenario, "compare")) compare(atoi(arguments[2]), count - 3, arguments + 3);
    else if (!strcmp(scenario, "unload")) unload();
    else if (!strcmp(scenario, "threads")) many_threads(load_key(NULL, key_path));
    else if (!strcmp(scenario, "fork")) forks(load_key(NULL, key_path));
    else if (!strcmp(scenario, "drop")) drop_jobs(load_key(NULL, key_path));
    else if (!strcmp(scenario, "unpausable")) unpausable(load_key(NULL, key_path));
    else if (!strcmp(scenario, "exit")) exit_with_jobs_paused(load_key(NULL, key_path));
    else CHECK(!"the scenario is known");
    return 0;
}
