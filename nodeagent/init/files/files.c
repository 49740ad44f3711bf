#include "nodeagent/init/files/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/transfer/transfer.h"
#include "nodeagent/init/core/events.h"
#include "nodeagent/init/files/purge.h"
#include "nodeagent/init/process/program.h"
#include "nodeagent/init/process/user.h"

#if TRANSFER_CHUNK_BYTES > WIRE_ANSWER_BYTES
#error "a chunk must fit one frame"
#endif

typedef struct {
    WireFiles request;
    char *user, *path, *other_path;
    Fault fault;
} Job;

/* ---- The connection, which is stdin and stdout */

static bool send_frame(WireType type, const void *first, size_t first_size, const void *second,
                       size_t second_size)
{
    fwrite(&(WireHeader){ type, first_size + second_size }, sizeof(WireHeader), 1, stdout);
    if (first_size)
        fwrite(first, first_size, 1, stdout);
    if (second_size)
        fwrite(second, second_size, 1, stdout);
    return !ferror(stdout);
}

static bool send_entry(void *unused, const FileEntry *entry)
{
    char texts[2 * PATH_MAX];
    WireEntry wire = { .kind = entry->kind,
                       .mode = entry->mode,
                       .uid = entry->uid,
                       .gid = entry->gid,
                       .size_bytes = entry->size_bytes,
                       .modify_time_ns = entry->modify_time_ns };
    char *end = stpcpy(stpcpy(texts, entry->path) + 1, entry->target) + 1;
    return send_frame(WIRE_ENTRY, &wire, sizeof wire, texts, end - texts);
}

static bool send_data(void *unused, const void *data, size_t size)
{
    return send_frame(WIRE_DATA, data, size, NULL, 0);
}

static bool take_entry(Receiver *receiver, const char *body)
{
    WireEntry wire;
    memcpy(&wire, body, sizeof wire);
    const char *path = body + sizeof wire;
    return receiver_take_entry(receiver, &(FileEntry){ .path = path,
                                                       .target = path + strlen(path) + 1,
                                                       .kind = wire.kind,
                                                       .mode = wire.mode,
                                                       .modify_time_ns = wire.modify_time_ns });
}

static bool receive_frames(Receiver *receiver)
{
    static char body[WIRE_ANSWER_BYTES];
    for (WireHeader header; fread(&header, sizeof header, 1, stdin) && header.size <= sizeof body &&
                            fread(body, 1, header.size, stdin) == header.size;) {
        if (header.type == WIRE_END)
            return receiver_finish(receiver);
        if (!(header.type == WIRE_ENTRY ? take_entry(receiver, body)
                                        : receiver_take_data(receiver, body, header.size)))
            break;
    }
    return false;
}

/* ---- The jobs */

static bool check(Job *job, bool ok)
{
    return ok || fault_set(&job->fault, errno, job->path, "", NULL);
}

/* Makes each folder of the path whose name is followed by a slash. */
static bool make_parents(Job *job)
{
    for (char *slash = job->path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool ok = check(job, mkdir(job->path, 0755) == 0 || errno == EEXIST);
        *slash = '/';
        if (!ok)
            return false;
    }
    return true;
}

static bool make_folder(Job *job)
{
    struct stat status;
    return make_parents(job) &&
           check(job, mkdir(job->path, 0755) == 0 ||
                          (errno == EEXIST && stat(job->path, &status) == 0 && S_ISDIR(status.st_mode)));
}

static bool read_files(Job *job)
{
    return transfer_send(job->path, job->request.flags & WIRE_RECURSIVE, job->request.offset,
                         &(Sink){ send_entry, send_data }, &job->fault);
}

static bool write_files(Job *job)
{
    Receiver *receiver = !(job->request.flags & WIRE_PARENTS) || make_parents(job)
                             ? receiver_new(job->path, job->other_path, ALLPERMS, &job->fault)
                             : NULL;
    bool ok = receiver && receive_frames(receiver);
    if (receiver)
        receiver_free(receiver);
    return ok;
}

static bool describe(int folder, const char *name, bool follow, const char *path)
{
    char target[PATH_MAX];
    FileEntry entry;
    if (!file_describe(folder, name, follow, &entry, target, &(struct stat){ 0 }))
        return false;
    entry.path = path;
    return send_entry(NULL, &entry);
}

static bool stat_file(Job *job)
{
    return check(job, describe(AT_FDCWD, job->path, job->request.flags & WIRE_FOLLOW, ""));
}

static bool list_folder(Job *job)
{
    DIR *folder = opendir(job->path);
    for (const struct dirent *child; folder && (errno = 0, child = readdir(folder));)
        if (strcmp(child->d_name, ".") != 0 && strcmp(child->d_name, "..") != 0 &&
            !describe(dirfd(folder), child->d_name, false, child->d_name) && errno != ENOENT)
            break;
    return check(job, folder && !errno);
}

static bool rename_file(Job *job)
{
    if (rename(job->path, job->other_path) == 0)
        return true;
    char problem[256];
    snprintf(problem, sizeof problem, "cannot be renamed to %.120s: %s", job->other_path,
             errno == EXDEV ? "that is on another mount" : strerror(errno));
    return fault_set(&job->fault, errno, job->path, "", problem);
}

/* As `rm` does, it refuses to start from the root or from a dot, which are more often a slip than meant. */
static bool remove_file(Job *job)
{
    for (size_t length = strlen(job->path); length && job->path[length - 1] == '/'; length--)
        job->path[length - 1] = '\0';
    const char *slash = strrchr(job->path, '/'), *name = slash ? slash + 1 : job->path;
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fault_set(&job->fault, EINVAL, *name ? job->path : "/", "", "this path is never removed");
    if (remove(job->path) == 0)
        return true;
    if (!(job->request.flags & WIRE_RECURSIVE) || (errno != ENOTEMPTY && errno != EEXIST))
        return check(job, false);
    return purge_folder(job->path, &job->fault) && check(job, rmdir(job->path) == 0);
}

static bool work(Job *job)
{
    static bool (*const jobs[])(Job *) = {
        [WIRE_FILE_READ] = read_files,         [WIRE_FILE_WRITE] = write_files,
        [WIRE_FILE_STAT] = stat_file,          [WIRE_FILE_LIST] = list_folder,
        [WIRE_FILE_RENAME] = rename_file,      [WIRE_FILE_REMOVE] = remove_file,
        [WIRE_FILE_MAKE_FOLDER] = make_folder,
    };
    User user;
    if (job->request.job >= sizeof jobs / sizeof *jobs)
        return fault_set(&job->fault, ENOSYS, job->path, "", NULL);
    if (!user_find(job->user, &user))
        return fault_set(&job->fault, EINVAL, job->user, "", "there is no such user or group in the runner");
    if (job->request.flags & WIRE_OWN_USER)
        user_claim_workspace(&user);
    /* No other process of that user may take the connection. */
    return check(job, user_become(&user) && prctl(PR_SET_DUMPABLE, 0) == 0) &&
           send_frame(WIRE_STARTED, &(WireStarted){ 0 }, sizeof(WireStarted), NULL, 0) &&
           fflush(stdout) == 0 && jobs[job->request.job](job);
}

static _Noreturn void serve(int connection, const Frame *request)
{
    static char buffers[2][CHUNK_BYTES];
    Job job = { .user = request->body + sizeof job.request, .fault.cause = EPIPE };
    memcpy(&job.request, request->body, sizeof job.request);
    job.path = job.user + strlen(job.user) + 1;
    job.other_path = job.path + strlen(job.path) + 1;
    if (fcntl(connection, F_SETFL, 0) < 0 || dup2(connection, STDIN_FILENO) < 0 ||
        dup2(connection, STDOUT_FILENO) < 0)
        _exit(EXIT_FAILURE);
    closefrom(STDERR_FILENO + 1);
    setvbuf(stdin, buffers[0], _IOFBF, CHUNK_BYTES);
    setvbuf(stdout, buffers[1], _IOFBF, CHUNK_BYTES);
    prctl(PR_SET_NAME, "torpor-files");
    volunteer_for_oom();
    if (work(&job))
        send_frame(WIRE_END, NULL, 0, NULL, 0);
    else
        send_frame(WIRE_REFUSED, &(int32_t){ job.fault.cause }, sizeof(int32_t), job.fault.text,
                   strlen(job.fault.text));
    fflush(stdout);
    _exit(EXIT_SUCCESS);
}

bool files_start(Connection *connection, const Frame *request)
{
    pid_t pid = fork();
    if (pid == 0)
        serve(connection->fd, request);
    if (pid > 0)
        connection_close(connection);
    return pid > 0;
}
