use lock_runtime::{LockError, business_lock};

type Outcome = Result<(), LockError>;

struct User {
    emp_code: String,
    manager: Option<u32>,
}

struct AppError;

#[business_lock(type = "UUMS_USER_CODE", key = entity.emp_cod, timeout = 0)]
async fn misspelt_field(entity: &User) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = user)]
async fn key_is_not_display(user: User) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = user.manager)]
async fn key_is_an_option(user: &User) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = (user.emp_code, user.manager))]
fn part_is_an_option(user: &User) -> Outcome { Ok(()) }

#[business_lock(type = "USER", keys = id)]
async fn keys_is_not_a_list(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = id, timeout = seconds)]
async fn timeout_is_a_number(id: u32, seconds: u64) -> Outcome { Ok(()) }

#[business_lock(type = name, key = id)]
async fn type_is_a_string(name: &str, id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = id, permits = limit)]
async fn permits_is_a_string(id: u32, limit: String) -> Outcome { Ok(()) }

#[business_lock(type = "USER", key = id)]
async fn returns_nothing(id: u32) {}

#[business_lock(type = "USER", key = id)]
fn returns_a_number(id: u32) -> u32 { id }

#[business_lock(type = "USER", key = id)]
async fn error_lacks_from(id: u32) -> Result<u32, AppError> { Ok(id) }

#[business_lock(type = "USER", key = id)]
#[business_lock(type = "TEAM", key = id)]
async fn stacked_error_lacks_from(id: u32) -> Result<u32, AppError> { Ok(id) }

#[business_lock(type = "USER", key = id, map_err = |_| AppError)]
async fn map_err_without_result(id: u32) -> u32 { id }

#[business_lock(type = "USER", key = id, map_err = |_| 409)]
async fn map_err_gives_another_type(id: u32) -> Result<u32, AppError> { Ok(id) }

fn main() {}
