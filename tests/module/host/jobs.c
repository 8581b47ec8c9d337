#include "jobs.h"

#include <dirent.h>
#include <openssl/pem.h>
#include <poll.h>
#include <string.h>

OSSL_LIB_CTX *judge;

static int enter(void *argument) {
    struct job *job = *(struct job **)argument;
    job->work(job->argument);
    return 1;
}

static int descriptor(struct job *job) {
    size_t count;
    int fd = -1;
    CHECK(ASYNC_WAIT_CTX_get_all_fds(job->wait, NULL, &count) && count <= 1);
    CHECK(ASYNC_WAIT_CTX_get_all_fds(job->wait, &fd, &count));
    return fd;
}

static void step(struct job *job) {
    int result, before = descriptor(job);
    int status = ASYNC_start_job(&job->paused, job->wait, &result, enter, &job, sizeof job);
    CHECK(status == ASYNC_FINISH || (status == ASYNC_PAUSE && descriptor(job) >= 0));
    job->has_paused |= status == ASYNC_PAUSE;
    CHECK(before < 0 || descriptor(job) == before);
}

int start_jobs(struct job *jobs, int count, void (*work)(void *), void *argument) {
    int paused = 0;
    for (int i = 0; i < count; i++) {
        jobs[i] = (struct job){work, argument, NULL, ASYNC_WAIT_CTX_new()};
        step(&jobs[i]);
        paused += jobs[i].paused != NULL;
    }
    return paused;
}

void finish_jobs(struct job *jobs, int count) {
    for (;;) {
        struct pollfd fds[MOST_JOBS];
        int paused = 0;
        for (int i = 0; i < count; i++) {
            fds[i] = (struct pollfd){jobs[i].paused ? descriptor(&jobs[i]) : -1, POLLIN, 0};
            paused += jobs[i].paused != NULL;
        }
        if (!paused) break;
        CHECK(poll(fds, count, 50000) > 0);
        for (int i = 0; i < count; i++)
            if (fds[i].revents) step(&jobs[i]);
    }
    for (int i = 0; i < count; i++) {
        /* HAProxy learns of a descriptor only at a pause, and at the end removes all that are listed. */
        CHECK(jobs[i].has_paused || descriptor(&jobs[i]) < 0);
        ASYNC_WAIT_CTX_free(jobs[i].wait);
    }
}

EVP_PKEY *load_key(OSSL_LIB_CTX *library, const char *path) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    EVP_PKEY *key = PEM_read_PrivateKey_ex(file, NULL, NULL, NULL, library, NULL);
    CHECK(key);
    fclose(file);
    return key;
}

void sign_and_check(void *rsa) {
    unsigned char signature[512], message[] = "message";
    size_t length = sizeof signature;
    EVP_MD_CTX *signer = EVP_MD_CTX_new(), *verifier = EVP_MD_CTX_new();
    CHECK(EVP_DigestSignInit_ex(signer, NULL, "SHA256", NULL, "provider=qatcrypto", rsa, NULL) == 1);
    CHECK(EVP_DigestSign(signer, signature, &length, message, sizeof message) == 1);
    CHECK(EVP_DigestVerifyInit_ex(verifier, NULL, "SHA256", NULL, "provider=default", rsa, NULL) == 1);
    CHECK(EVP_DigestVerify(verifier, signature, length, message, sizeof message) == 1);
    CHECK(ERR_peek_error() == 0);
    EVP_MD_CTX_free(signer);
    EVP_MD_CTX_free(verifier);
}

static int has_thread(const char *name) {
    DIR *tasks = opendir("/proc/self/task");
    int found = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], line[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        if (!file) continue;
        found |= fgets(line, sizeof line, file) && strncmp(line, name, strlen(name)) == 0;
        fclose(file);
    }
    closedir(tasks);
    return found;
}

void warm_up(EVP_PKEY *rsa) {
    do {
        struct job job;
        start_jobs(&job, 1, sign_and_check, rsa);
        finish_jobs(&job, 1);
    } while (getenv("QAT_MODEL") && !has_thread("qat-poller") && poll(NULL, 0, 10) == 0);
}

int count_entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count - 2;
}
